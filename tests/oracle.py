"""The equations and the search, slow and obvious, in NumPy and Python lists.

Nothing here imports the code that it checks. Each hypothesis owns a copy of its whole past.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

PAD, EOS, L2R, R2L = range(4)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - x.max() - np.log(np.exp(x - x.max()).sum())


def attention(query, keys, values):
    return np.exp(log_softmax(keys @ query / np.sqrt(len(query)))) @ values


def fuse(name, history, future, weight, params=None, head=0):
    if name == "gate":
        r, z = np.split(sigmoid(np.concatenate([history, future]) @ params["gate"]["kernel"]), 2)
        return r * history + z * future
    if name == "matrix":
        return history + weight * future @ params["matrix"]["kernel"][head]
    squashed = {"linear": future, "tanh": np.tanh(future), "relu": np.maximum(future, 0)}[name]
    return history + weight * squashed


def norm(x, p):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * p["scale"] + p["bias"]


class Transformer:
    def __init__(self, params, config, fusion, source):
        self.p, self.config, self.fusion = params, config, fusion
        table = params.get("source_embedding", params["embedding"])
        x = np.array([self.embed(table, token, t) for t, token in enumerate([*source, EOS])])
        for i in range(config.encoder_layers):
            p = params["encoder"][f"layer_{i}"]
            read, a = self.before(x, p["self_norm"]), p["self_attention"]
            update = [np.concatenate(self.heads(r, read, a, a["project"])) for r in read]
            x = self.after(x + update @ a["output"]["kernel"], p["self_norm"])
            x = self.feed_forward(x, p)
        self.encoded = self.before(x, params["encoder"].get("norm"))
        self.empty = [[] for _ in range(config.decoder_layers)]

    def embed(self, table, token, t):
        width = self.config.width
        angles = np.array([t / 10000 ** (2 * i / width) for i in range(width // 2)])
        return table[token] * np.sqrt(width) + np.concatenate([np.sin(angles), np.cos(angles)])

    def before(self, x, p):
        return norm(x, p) if self.config.norm == "pre" else x

    def after(self, x, p):
        return norm(x, p) if self.config.norm == "post" else x

    def heads(self, x, over, p, project):
        q = x @ p["query"]["kernel"]
        k, v = (np.array(over) @ project[name]["kernel"] for name in ("key", "value"))
        parts = (np.split(y, self.config.heads, axis=-1) for y in (q, k, v))
        return [attention(*head) for head in zip(*parts, strict=True)]

    def feed_forward(self, x, p):
        f, n = p["feed_forward"], p["feed_forward_norm"]
        hidden = np.maximum(self.before(x, n) @ f["expand"]["kernel"], 0)
        return self.after(x + hidden @ f["output"]["kernel"], n)

    def step(self, pasts, tokens, t, partners):
        """Logits for each hypothesis, and its longer past: what each layer's attention has read."""
        xs = [self.embed(self.p["embedding"], token, t) for token in tokens]
        pasts = [[list(layer) for layer in past] for past in pasts]
        for i in range(self.config.decoder_layers):
            p = self.p["decoder"][f"layer_{i}"]
            for x, past in zip(xs, pasts, strict=True):
                past[i].append(self.before(x, p["self_norm"]))
            for n, x in enumerate(xs):
                a, read = p["self_attention"], pasts[n][i][-1]
                heads = self.heads(read, pasts[n][i], a, a["project"])
                if self.fusion and partners:
                    futures = self.heads(read, pasts[partners[n]][i], a, a["project"])
                    weight, both = self.config.fusion_weight, zip(heads, futures, strict=True)
                    heads = [fuse(self.fusion, *hf, weight, a, n) for n, hf in enumerate(both)]
                x = self.after(x + np.concatenate(heads) @ a["output"]["kernel"], p["self_norm"])
                a, read = p["source_attention"], self.before(x, p["source_norm"])
                heads = self.heads(read, self.encoded, a, self.p[f"bridge_{i}"])
                x = self.after(x + np.concatenate(heads) @ a["output"]["kernel"], p["source_norm"])
                xs[n] = self.feed_forward(x, p)
        final = self.p["decoder"].get("norm")
        return [self.p["embedding"] @ self.before(x, final) for x in xs], pasts


class Recurrent:
    def __init__(self, params, config, fusion, source):
        self.p, self.config, self.fusion = params, config, fusion
        table, encoder = params.get("source_embedding", params["embedding"]), params["encoder"]
        x = table[[*source, EOS]] * np.sqrt(config.width)
        for i in range(config.encoder_layers):
            y = self.sweep(x, encoder[f"layer_{i}_0"])
            if config.bidirectional:
                y = np.hstack([y, self.sweep(x[::-1], encoder[f"layer_{i}_1"])[::-1]])
            x = y + x if i else y
        self.encoded = x = norm(x, encoder["norm"])
        half = config.width // 2
        self.summary = np.hstack([x[-1, :half], x[0, half:]]) if config.bidirectional else x[-1]
        self.empty = ([(np.tanh(self.summary),) * 2] * config.decoder_layers, [])

    def cell(self, x, h, c, p):
        a, b = x @ p["input"]["kernel"] + p["input"]["bias"], h @ p["state"]
        if self.config.architecture == "lstm":
            i, f, g, o = np.split(a + b, 4)
            c = sigmoid(f + 1) * c + sigmoid(i) * np.tanh(g)
            return sigmoid(o) * np.tanh(c), c
        (r, z, _), n = np.split(sigmoid(a + b), 3), len(h)
        return z * h + (1 - z) * np.tanh(a[-n:] + r * b[-n:]), c

    def sweep(self, xs, p):
        states = [(np.zeros(len(p["state"])),) * 2]
        for x in xs:
            states.append(self.cell(x, *states[-1], p))
        return np.array([h for h, _ in states[1:]])

    def context(self, h):
        kind, p, states = self.config.attention, self.p["decoder"], self.encoded
        if kind == "none":
            return self.summary
        keys = states @ self.p["encoder"]["key"]["kernel"] if "key" in self.p["encoder"] else states
        if kind == "additive":
            scores = np.tanh(h @ p["query"]["kernel"] + keys) @ p["vector"]
        else:
            scores = keys @ h / (1 if kind == "dot" else np.sqrt(len(h)))
        return np.exp(log_softmax(scores)) @ states

    def step(self, pasts, tokens, t, partners):
        p, config, grown, logits = self.p["decoder"], self.config, [], []
        for (carries, outputs), token in zip(pasts, tokens, strict=True):
            x = self.p["embedding"][token] * np.sqrt(config.width)
            x = np.hstack([x, self.summary]) if config.attention == "none" else x
            bottom = self.cell(x, *carries[0], p["layer_0"])
            grown.append(([bottom], [*outputs, bottom[0]]))
        for n, (carries, outputs) in enumerate(grown):
            x = outputs[-1]
            if self.fusion and partners:
                theirs = np.array(grown[partners[n]][1])
                x = fuse(self.fusion, x, attention(x, theirs, theirs), config.fusion_weight, p)
            context = self.context(x)
            for i in range(1, config.decoder_layers):
                carries.append(self.cell(np.hstack([x, context]), *pasts[n][0][i], p[f"layer_{i}"]))
                x = x + carries[-1][0]
            x = norm(np.hstack([x, context]) @ p["output"]["kernel"], p["norm"])
            logits.append(self.p["embedding"] @ x)
        return logits, grown


class Convolutional:
    def __init__(self, params, config, fusion, source):
        self.p, self.config, self.fusion = params, config, fusion
        table, p = params.get("source_embedding", params["embedding"]), params["encoder"]
        e = np.array([self.embed(table, p, token, t) for t, token in enumerate([*source, EOS])])
        x, k = e @ p["input"]["kernel"], config.kernel_size
        for i in range(config.encoder_layers):
            padded = np.pad(x, [(k // 2, k // 2), (0, 0)])
            h = [self.glu(padded[t : t + k], p[f"layer_{i}"]) for t in range(len(x))]
            x = (x + h) / np.sqrt(2)
        self.keys = x @ p["output"]["kernel"]
        self.values = (self.keys + e) / np.sqrt(2)
        self.empty = [([np.zeros(config.width)] * k, [])] * config.decoder_layers

    def embed(self, table, p, token, t):
        position = p["positions"][min(t, self.config.max_positions - 1)]
        return (table[token] + position) * np.sqrt(self.config.width / 2)

    def glu(self, window, p):
        a, b = np.split(np.concatenate(window) @ p["kernel"], 2)
        return 2 * a * sigmoid(b)

    def step(self, pasts, tokens, t, partners):
        """A past holds each layer's inputs and its convolution's outputs."""
        decoder, config = self.p["decoder"], self.config
        gs = [self.embed(self.p["embedding"], decoder, token, t) for token in tokens]
        xs, pasts = [g @ decoder["input"]["kernel"] for g in gs], [list(past) for past in pasts]
        for i in range(config.decoder_layers):
            p = decoder[f"layer_{i}"]
            for x, past in zip(xs, pasts, strict=True):
                inputs = [*past[i][0], x]
                h = self.glu(inputs[-config.kernel_size :], p["convolution"])
                past[i] = (inputs, [*past[i][1], h])
            for n, g in enumerate(gs):
                h = pasts[n][i][1][-1]
                if self.fusion and partners:
                    theirs = np.array(pasts[partners[n]][i][1])
                    h = fuse(self.fusion, h, attention(h, theirs, theirs), config.fusion_weight, p)
                query = (h @ p["query"]["kernel"] + g) / np.sqrt(2)
                context = attention(query, self.keys, self.values) @ p["output"]["kernel"]
                xs[n] = (xs[n] + (h + context) / np.sqrt(2)) / np.sqrt(2)
        return [self.p["embedding"] @ (x @ decoder["output"]["kernel"]) for x in xs], pasts


def model(params, config, fusion, source):
    kinds = {"transformer": Transformer, "lstm": Recurrent, "gru": Recurrent, "conv": Convolutional}
    return kinds[config.architecture](params, config, fusion, source)


class Ensemble:
    """The mean of its members' probabilities."""

    def __init__(self, *members):
        self.members, self.empty = members, [member.empty for member in members]

    def step(self, pasts, *arguments):
        steps = [m.step([p[i] for p in pasts], *arguments) for i, m in enumerate(self.members)]
        mean = np.mean([[np.exp(log_softmax(row)) for row in rows] for rows, _ in steps], axis=0)
        return np.log(mean), list(zip(*(grown for _, grown in steps), strict=True))


def teacher_forced(model, inputs):
    """Logits as [stream, time, vocab], for equally long streams that are each other's partner."""
    pasts, found = [model.empty] * len(inputs), []
    for t, tokens in enumerate(zip(*inputs, strict=True)):
        logits, pasts = model.step(pasts, tokens, t, [1, 0] if len(inputs) == 2 else None)
        found.append(logits)
    return np.swapaxes(found, 0, 1)


class Live(NamedTuple):
    tokens: list  # From the start token on.
    log_prob: float
    past: Any


def ends_in_loop(words, repeats, runs):
    """Whether the last words are one block, more often in a row than it may stand."""
    for period in range(1, min(16, len(words)) + 1):
        copies = 1 + max(repeats, runs[words[-1]][period > 1])
        if words[-period * copies :] == words[-period:] * copies:
            return True
    return False


def search(
    model, directions, beam, limit, penalty, wait=True, min_length=1, guard=None, opening=()
):
    """[(score, direction, tokens in reading order)], best first. `guard` is (repeats, runs)."""
    slots, finished = beam // len(directions), []
    sides = [[Live([direction], 0.0, model.empty)] for direction in directions]
    for t in range(limit + 1):
        everyone, partners = list(itertools.chain(*sides)), None
        if len(sides) == 2:
            left, right = map(len, sides)
            partners = [left + (i if i < right else 0) for i in range(left)]
            partners += [i if i < left else 0 for i in range(right)]
        tokens = [h.tokens[-1] for h in everyone]
        logits, pasts = model.step([h.past for h in everyone], tokens, t, partners)
        stepped = iter(zip(logits, pasts, strict=True))
        for d, side in enumerate(sides):
            candidates = []
            for h in side:
                row, past = next(stepped)
                allowed = [EOS] * (t >= min_length) + list(range(4, len(row))) * (t < limit)
                if guard:
                    allowed = [w for w in allowed if not ends_in_loop([*h.tokens[1:], w], *guard)]
                allowed, log_probs = opening[t : t + 1] or allowed, log_softmax(row)
                candidates += [
                    Live([*h.tokens, w], h.log_prob + log_probs[w], past) for w in allowed
                ]
            candidates.sort(key=lambda h: -h.log_prob)
            for h in candidates[:slots]:
                if h.tokens[-1] == EOS:
                    words = h.tokens[1:-1][:: -1 if directions[d] == R2L else 1]
                    finished.append((h.log_prob / penalty(t + 1), directions[d], words))
            sides[d] = [h for h in candidates if h.tokens[-1] != EOS][:slots]
        finished.sort(key=lambda entry: -entry[0])
        if len(finished) >= beam:
            live = [h.log_prob / penalty(t + 1) for side in sides for h in side]
            if not wait or all(score <= finished[0][0] for score in live):
                break
    return finished[:beam]


def meet(model, pairs, limit, penalty, min_length=1):
    """As `search`, from both ends. A pair is (log-probability, L2R half, R2L half, their pasts)."""
    live, finished = [(0.0, [L2R], [R2L], [model.empty] * 2)], []
    for t in range(limit + 1):
        ending, going_on = [], []
        for log_prob, left, right, pasts in live:
            logits, pasts = model.step(pasts, [left[-1], right[-1]], t, [1, 0])
            (forward, backward), tokens = map(log_softmax, logits), [EOS, *range(4, len(logits[0]))]
            for a, b in itertools.product(tokens, tokens):
                total = log_prob + forward[a] + backward[b]
                words = [w for w in [*left[1:], a, b, *right[:0:-1]] if w != EOS]
                if b == EOS and min_length <= len(words) <= limit:
                    ending.append((total, words))
                elif EOS not in (a, b) and len(words) <= limit:
                    going_on.append((total, [*left, a], [*right, b], pasts))
        best = sorted(ending + going_on, key=lambda entry: -entry[0])[:pairs]
        finished += [(e[0] / penalty(2 * t + 2), L2R, e[1]) for e in best if len(e) == 2]
        finished.sort(key=lambda entry: -entry[0])
        live = sorted(going_on, key=lambda entry: -entry[0])[:pairs]
        is_enough = len(finished) >= pairs
        if not live or (is_enough and live[0][0] / penalty(2 * t + 2) <= finished[0][0]):
            break
    return finished[:pairs]


def exhaustive(model, directions, vocab, limit, penalty):
    """Every output up to the limit, each scored alone."""
    found = []
    for direction, length in itertools.product(directions, range(1, limit + 1)):
        for words in itertools.product(range(4, vocab), repeat=length):
            (logits,) = teacher_forced(model, [[direction, *words]])
            total = sum(log_softmax(row)[w] for row, w in zip(logits, [*words, EOS], strict=True))
            in_order = list(words[::-1] if direction == R2L else words)
            found.append((total / penalty(length + 1), direction, in_order))
    return sorted(found, key=lambda entry: -entry[0])
