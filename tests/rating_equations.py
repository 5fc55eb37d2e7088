"""The rating models' equations for one row, as slow loops.

`r` holds the row: `v` and `w` by field name, `sets` likewise, `match`, `popularity`, and each document's words.
"""

from itertools import combinations, product

import torch
from equations import affine, deep, dot, identity, join, softmax, weighted_sum

PROFILE, ATTRIBUTES = ("user", "age", "interest", "rated"), ("item", "genres", "popularity")


def accdn(tower, config, r):
    profile, attributes = (
        [r.v[n] for n in side if config.ids or n not in ("user", "item")] for side in (PROFILE, ATTRIBUTES)
    )
    parts = [*profile, *attributes] * config.skip
    products = [sum(p * a for p, a in product(profile, attributes))] * config.products
    for block in tower.blocks:
        behaviour = r.match if config.behaviour else 1
        outputs = [weighted_sum(softmax([behaviour * dot(a, p) for p in profile]), profile) for a in attributes]
        if config.convolution:
            outputs = [affine(block.kernels, join([o, a])).relu() for o, a in zip(outputs, attributes, strict=True)]
        attributes = [affine(block.projection, o) for o in outputs] if block.projection else outputs
        parts += outputs
    return affine(tower.logits, torch.cat([deep(tower.mlp, torch.cat(parts + products), torch.tanh), *products]))


def ncf(tower, config, r):
    user, item = r.sets["user"], r.sets["item"]
    return affine(tower.logits, torch.cat([user[0] * item[0], deep(tower.mlp, join([user[1], item[1]]))]))


def cfm(tower, config, r):
    size = 2 ** max((config.embedding_dim - 1).bit_length(), 1)
    padded = [torch.cat([v, v.new_zeros(size - len(v))]) for v in r.v.values()]
    cube = torch.stack([torch.outer(a, b) for a, b in combinations(padded, 2)])
    cells = product(range(0, size, 2), repeat=2)
    maps = {(y // 2, x // 2): affine(tower.first, cube[:, y : y + 2, x : x + 2].flatten()).relu() for y, x in cells}
    for layer in tower.later:
        corners = [cell for cell in maps if cell[0] % 2 == cell[1] % 2 == 0]
        maps = {
            (y // 2, x // 2): affine(layer, join([maps[y + i, x + j] for i in (0, 1) for j in (0, 1)])).relu()
            for y, x in corners
        }
    return sum(r.w.values()) + affine(tower.logits, maps[0, 0])


def cfn(tower, config, r):
    side = r.v["age"] + r.v["interest"]
    hidden = (r.v["rated"] + side + tower.hidden_bias).tanh()
    return r.w["item"] + affine(tower.logits, join([hidden * r.v["item"], side * r.v["item"]]))


def popular(tower, config, r):
    return (tower.log_slope.exp() * r.popularity).repeat(2)


def bias(tower, config, r):
    return r.w["user"] + r.w["item"] / config.item_shrinkage**0.5 if getattr(config, "biases", True) else 0


def pmf(tower, config, r):
    return dot(r.v["user"], r.v["item"]).repeat(2)


def convolved(layer, words):
    def at(place):
        return words[place] if 0 <= place < len(words) else torch.zeros_like(words[0])

    half = layer.window // 2
    return [affine(layer, join([at(t + k - half) for k in range(layer.window)])) for t in range(len(words))]


def mean(values):
    return sum(values) / max(len(values), 1)


def abstracted(layer, words):
    zero = torch.zeros(layer.dense.in_features, dtype=torch.float64)
    return affine(layer.dense, zero + mean([c.relu() for c in convolved(layer.convolution, words)])).relu()


def convmf(tower, config, r):
    features = [torch.zeros(config.filters, dtype=torch.float64), *convolved(tower.convolution, r.words["item"])]
    strongest = torch.stack([max(column) for column in zip(*features, strict=True)])
    return bias(tower, config, r) + dot(r.v["user"], affine(tower.dense, strongest).tanh() + r.v["item"]).repeat(2)


def scalar_pairs(layer, z):
    return sum(z[i] * z[j] * layer.factors[i] * layer.factors[j] for i, j in combinations(range(len(z)), 2))


def carl(tower, config, r):
    def fm(layer, user, item):
        z = join([user * item, user, item])
        return affine(layer.linear, z) + scalar_pairs(layer.pairs, z).sum()

    u, v = ([c.relu() for c in convolved(*pair)] for pair in zip(tower.convolutions, r.words.values(), strict=True))
    zero = torch.zeros((), dtype=torch.float64)
    related = {(i, j): (u[i] @ tower.relatedness @ v[j]).tanh() for i in range(len(u)) for j in range(len(v))}
    for_user = softmax([zero + mean([related[i, j] for j in range(len(v))]) for i in range(len(u))])
    for_item = softmax([zero + mean([related[i, j] for i in range(len(u))]) for j in range(len(v))])
    vectors = [
        abstracted(layer, [len(words) * weight * word for weight, word in zip(weights, words, strict=True)])
        for layer, weights, words in zip(tower.abstractions, (for_user, for_item), (u, v), strict=True)
    ]
    parts = [fm(tower.of_reviews, *vectors), fm(tower.of_ids, r.v["user"], r.v["item"])]
    return bias(tower, config, r) + weighted_sum(softmax(parts), parts)


def daml(tower, config, r):
    features = []
    for gate, layer, words in zip(tower.gates, tower.convolutions, r.words.values(), strict=True):
        gated = [word * score.sigmoid() for word, score in zip(words, convolved(gate, words), strict=True)]
        features.append([c.relu() for c in convolved(layer, gated)])
    vectors = [
        abstracted(
            layer, [a * mean([1 / (1 + (a - b).square().sum().clamp_min(1e-4).sqrt()) for b in others]) for a in own]
        )
        for layer, own, others in zip(tower.abstractions, features, features[::-1], strict=True)
    ]
    z = join([vectors[0] + r.v["user"], vectors[1] + r.v["item"]])
    return bias(tower, config, r) + affine(tower.logits, torch.cat([z, deep(tower.mlp, scalar_pairs(tower.pairs, z))]))


def rpdfm(tower, config, r):
    user, item = (abstracted(*pair) for pair in zip(tower.readers, r.words.values(), strict=True))
    m, parts = [user * item, user, item], []
    if "explicit" in config.branches:
        slices = [piece for vector in m for piece in affine(tower.explicit.slicer, vector).chunk(config.slices)]
        for layer, size in zip(tower.explicit.layers, config.maps, strict=True):
            maps = [weighted_sum(row, [a * b for a in slices for b in m]) for row in layer.weight]
            if config.attention:
                queries, keys, values = maps[:size], maps[size : 2 * size], maps[2 * size :]
                maps = [weighted_sum(softmax([dot(q, k) / len(q) ** 0.5 for k in keys]), values) for q in queries]
            parts.append(torch.stack([each.sum() for each in maps]))
            slices = maps[: (size + 1) // 2]
    if "implicit" in config.branches:
        parts.append(deep(tower.implicit, join(m), identity))
    if "fm" in config.branches:
        parts += [join(m), sum(a * b for a, b in combinations(m, 2))]
    return bias(tower, config, r) + affine(tower.logits, torch.cat(parts))
