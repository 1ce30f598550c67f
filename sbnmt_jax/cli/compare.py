"""Compare runs, stages and output files: a table, JSON and an HTML report."""

import argparse
import dataclasses
import logging
from typing import TYPE_CHECKING

from sbnmt_jax.cli import shared
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.config.schema import DataConfig
from sbnmt_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.data.corpus import TestSet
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
    add("--source", type=shared.path, help="a text file; needed to decode with models")
    add("--reference", type=shared.path, action="append", help="may be given several times")
    shared.add_scoring_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from sbnmt_jax.inference import loading
    from sbnmt_jax.reports import comparison, report, table
    from sbnmt_jax.reports.systems import systems_of
    from sbnmt_jax.reports.trials import Trial, by_variant, trials_of
    from sbnmt_jax.runtime import compilation, files

    output, systems = files.locate(arguments.output), systems_of(arguments.systems)
    report.check_usable(output)
    members = [member for group in systems.values() for member in group]
    test, data = _test_set(arguments, members)

    # Every fault should show before the first model spends minutes on decoding.
    written = {m: _output(m, test, data, arguments) for m in members if not m.is_model}
    models = [member for member in members if member.is_model]
    if models and not test.sources:
        raise UserError(f"Give --source, for {models[0].location} to translate.")
    compilation.cache_compilations()
    for member in models:
        _check(member, arguments.config, arguments.beam_sizes)

    rows: dict[str, list[Trial]] = {}
    for name, group in systems.items():
        seeds = []
        for member in group:
            if member in written:
                seeds.append({"": Trial(written[member])})
                continue
            log.info("Decoding with %s.", member.location)
            model = loading.open_with(*member, arguments.config)
            seeds.append(trials_of(member, *model, test.sources, arguments.beam_sizes))
        rows |= {name + suffix: trials for suffix, trials in by_variant(seeds).items()}
    found = comparison.compare(rows, test, data)
    report.write(found, output)
    print(table.as_text(found))
    log.info("sacreBLEU signature: %s\nThe report is %s.", found["signature"], output / report.HTML)


def _check(member: "Member", configs: list[str], beam_sizes: list[int]) -> None:
    """The weights are read to find faults, and dropped so that one model is held at a time."""
    from sbnmt_jax.inference import loading
    from sbnmt_jax.inference.search_inputs import search_of

    blueprint = loading.open_with(*member, configs)[0]
    directions = len(search_of(blueprint).streams.starts)  # It refuses a function that is missing.
    for size in () if blueprint.system.separate else beam_sizes:
        check_beam("Each of --beam_sizes", size, directions)


def _test_set(
    arguments: argparse.Namespace, members: list["Member"]
) -> tuple["TestSet", DataConfig]:
    from sbnmt_jax.data import readers
    from sbnmt_jax.data.corpus import TestSet
    from sbnmt_jax.runs import inputs
    from sbnmt_jax.storage import opening

    runs = [member.path for member in members if member.stage]
    exports = [member.path for member in members if member.is_model and not member.stage]
    own = [opening.stored_config(path) for path in [*runs, *exports]]
    data = shared.scoring(arguments, own[0].scoring if own else None)
    if any(config.vocab.lowercase for config in own):
        data = dataclasses.replace(data, lowercase_scores=True)
    if arguments.reference:
        wanted = shared.wanted(arguments, readers.Text.SOURCE, own[0].data if own else None)
        sides = readers.whole([*filter(None, [arguments.source])], arguments.reference, wanted)
        if arguments.source and not own:
            data = dataclasses.replace(data, source=shared.suffixes(arguments.source))
        test = TestSet(sides.pop(0) if arguments.source else [], sides)
    elif runs and not arguments.source:
        test = inputs.test_set_of(runs[0], arguments.split)
    else:
        raise UserError("Give --reference. A file with both sides is given as each.")
    return test.unsegmented(data.joiner), data


def _output(
    member: "Member", test: "TestSet", data: DataConfig, arguments: argparse.Namespace
) -> list[str]:
    from sbnmt_jax.data import cleaning, readers, text

    lines = readers.lines(str(member.path), shared.wanted(arguments, readers.Text.OUTPUT, data))
    rows = text.aligned(["The reference", str(member.path)], [["."] * len(test[1][0]), lines])
    return [cleaning.unsegment(line, data.joiner) for _, line in rows]


def _sizes(text: str) -> list[int]:
    return sorted({int(size) for size in text.split(",") if size})
