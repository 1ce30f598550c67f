"""Compare runs, stages and output files: a table, JSON and an HTML report."""

import argparse
import dataclasses
import logging
from typing import TYPE_CHECKING

from sbnmt_jax import config as configs
from sbnmt_jax.cli import shared
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.config.schema import Config, DataConfig
from sbnmt_jax.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.data.corpus import TestSet
    from sbnmt_jax.model_folder import Blueprint
    from sbnmt_jax.reports.systems import Member

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a run, RUN/STAGE, an export or an output file; the first is the baseline"
    add("systems", nargs="+", metavar="[NAME=]PATH", help=about)
    add("--output", default="comparison", help="a folder (default: comparison)")
    add("--beam_sizes", type=_sizes, default="2,4,8,12", help="to plot (default: 2,4,8,12)")
    add("--config", action="append", default=[], help="a config file with a model's own functions")
    add = parser.add_argument_group("the test set (default: the first run's)").add_argument
    add("--split", default="test", help="dev, test or one of data.extra_tests")
    add("--source", help="a text file; needed to decode with models")
    add("--reference", action="append", help="may be given several times")
    shared.add_scoring_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    own_functions = [configs.with_flags(name) for name in arguments.config]

    from sbnmt_jax import cpu, devices, files, loading
    from sbnmt_jax.reports import comparison, report, table
    from sbnmt_jax.reports.systems import systems_of
    from sbnmt_jax.reports.trials import Trial, by_variant, trials_of

    output, systems = files.locate(arguments.output), systems_of(arguments.systems)
    if output.exists() and not output.is_dir():
        raise UserError(f"--output names a folder, and {output} is a file.")
    members = [member for group in systems.values() for member in group]
    test, data = _test_set(arguments, members)

    # Every fault should show before the first model spends minutes on decoding.
    written = {m: _output(m, test, arguments.encoding) for m in members if not m.is_model}
    blueprints = {}
    for member in (m for m in members if m.is_model):
        if not test.sources:
            raise UserError(f"Give --source, for {member.location} to translate.")
        blueprints[member] = _checked(member, own_functions, arguments.beam_sizes)
    devices.cache_compilations()
    cpu.split(max((b.config.train.cpu_devices for b in blueprints.values()), default=1))

    rows: dict[str, list[Trial]] = {}
    for name, group in systems.items():
        seeds = []
        for member in group:
            if member in written:
                seeds.append({"": Trial(written[member])})
                continue
            log.info("Decoding with %s.", member.location)
            model = blueprints[member], loading.open_model(*member)[1]
            seeds.append(trials_of(member, *model, test.sources, arguments.beam_sizes))
        rows |= {name + suffix: trials for suffix, trials in by_variant(seeds).items()}
    found = comparison.compare(rows, test, data)
    report.write(found, output)
    print(table.as_text(found))
    log.info("sacreBLEU signature: %s\nThe report is %s.", found["signature"], output / report.HTML)


def _checked(member: "Member", own_functions: list[Config], beam_sizes: list[int]) -> "Blueprint":
    """The weights are read to find faults, and dropped so that one model is held at a time."""
    from sbnmt_jax import loading
    from sbnmt_jax.searcher import search_of

    blueprint = loading.open_model(*member)[0]
    given = {k: f for c in own_functions for k, f in loading.functions_from(c, blueprint).items()}
    blueprint = loading.adjusted(blueprint, **given)
    blueprint.model(), search_of(blueprint)  # Each refuses a function that was not given.
    for size in beam_sizes if blueprint.system != "rerank" else ():
        check_beam("Each of --beam_sizes", size, len(blueprint.search_directions))
    return blueprint


def _test_set(
    arguments: argparse.Namespace, members: list["Member"]
) -> tuple["TestSet", DataConfig]:
    from sbnmt_jax.data import sources, text
    from sbnmt_jax.data.corpus import Corpus, TestSet, survey
    from sbnmt_jax.runs import workdir

    runs = [member.path for member in members if member.stage]
    own = configs.freeze(workdir.read_run(runs[0])["config"]).data if runs else None
    data = shared.scoring(arguments, own)
    if arguments.reference:
        names = [*filter(None, [arguments.source]), *arguments.reference]
        sides = list(map(list, zip(*text.read_aligned(names, arguments.encoding), strict=True)))
        if not sides:
            raise UserError(f"{names[0]} is empty.")
        if arguments.source and not own:
            data = dataclasses.replace(data, source=shared.suffix(arguments.source))
        return TestSet(sides.pop(0) if arguments.source else [], sides), data
    if own is None or arguments.source:
        raise UserError("Give --reference.")
    try:
        corpus = Corpus(survey(sources.text_folder(own), own), own.encoding)
    except UserError as error:
        raise UserError(f"{error} Give the test set as --source and --reference.") from error
    if arguments.split not in corpus.test_names:
        raise UserError(f"--split must be one of {', '.join(corpus.test_names)}.")
    return corpus.test_set(arguments.split).unsegmented(own.joiner), data


def _output(member: "Member", test: "TestSet", encoding: str) -> list[str]:
    from sbnmt_jax.data import text

    lines, wanted = list(text.read_lines(member.path, encoding)), len(test.references[0])
    lines = lines if any(lines[wanted:]) else lines[:wanted]
    text.check_aligned(["The reference", str(member.path)], [wanted, len(lines)])
    return lines


def _sizes(text: str) -> list[int]:
    return sorted({int(size) for size in text.split(",") if size})
