"""Each model's equations for one row, as slow loops over single vectors.

`v` is a list of the fields' vectors, `w` of their first-order weights, and `sets[i][j]` field i's vector for field j.
"""

from itertools import combinations

import torch
from torch import nn


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def join(*parts):
    return torch.cat([torch.stack(list(part)).flatten() for part in parts if len(part)])


def affine(layer, x):
    return torch.stack([row @ x + (0 if layer.bias is None else layer.bias[i]) for i, row in enumerate(layer.weight)])


def normalised(x, weight, bias):
    return (x - x.mean()) / (((x - x.mean()) ** 2).mean() + 1e-5).sqrt() * weight + bias


def batch_normalised(norm, x):
    return (x - norm.running_mean) / (norm.running_var + 1e-5).sqrt() * norm.weight + norm.bias


def deep(mlp, x, activate=torch.relu, linear=affine):
    for name, layer in mlp.named_children():
        if name.startswith("linear"):
            x = linear(layer, x)
        elif name.startswith("norm"):
            x = batch_normalised(layer, x)
        elif name.startswith("activation"):
            x = dice(layer, x) if activate is dice else activate(x)
    return x


def dice(layer, x):
    p = torch.sigmoid(batch_normalised(layer.norm, x))
    return p * x + (1 - p) * layer.slope * x


def identity(x):
    return x


def head(tower, x):
    return affine(tower.logits, deep(tower.mlp, x))


def softmax(scores):
    return [score.exp() / sum(other.exp() for other in scores) for score in scores]


def weighted_sum(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def pairs(v):
    return list(combinations(v, 2))


def attention(layer, v, heads=1, scaled=False, disentangled=False):
    results = []
    for h in range(heads):
        q, k, values = ([affine(m, e).chunk(heads)[h] for e in v] for m in (layer.query, layer.key, layer.value))
        scale, unary = len(q[0]) ** -0.5 if scaled else 1, [0] * len(v)
        if disentangled:
            mean_query = affine(layer.unary_query, sum(v) / len(v)).chunk(heads)[h]
            unary = softmax([scale * mean_query @ key for key in k])
            q, k = ([each - sum(part) / len(v) for each in part] for part in (q, k))
        shares = [[a + b for a, b in zip(softmax([scale * qi @ kj for kj in k]), unary, strict=True)] for qi in q]
        results.append([weighted_sum(row, values) for row in shares])
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def interacting(layers, c, v, disentangled=False):
    for layer, residual in zip(layers.attentions, layers.residuals, strict=True):
        attended = attention(layer, v, c.heads, c.scaled, disentangled)
        v = [torch.relu(a + affine(residual, e)) for a, e in zip(attended, v, strict=True)]
    return v


def senet(layer, v):
    scales = affine(layer.excite, affine(layer.squeeze, join([e.mean() for e in v])).relu()).relu()
    return [scale * e for scale, e in zip(scales, v, strict=True)]


def bilinear(layer, v):
    return [(a @ matrix) * b for matrix, (a, b) in zip(layer.matrices, pairs(v), strict=True)]


def generated(layer, c, v):
    maps, made, dim = [[e] for e in v], [], len(v[0])  # maps[field][map]
    for convolution, recombination in zip(layer.convolutions, layer.recombinations, strict=True):
        convolved = []
        for field in range(len(maps)):
            near = [(j, field + j - c.kernel_height // 2) for j in range(c.kernel_height)]
            convolved.append(
                [
                    torch.tanh(
                        bias + sum(k[j, m] * e for j, at in near if 0 <= at < len(maps) for m, e in enumerate(maps[at]))
                    )
                    for k, bias in zip(convolution.kernel.unbind(1), convolution.bias, strict=True)
                ]
            )
        windows = [convolved[start : start + c.pool_height] for start in range(0, len(maps), c.pool_height)]
        maps = [[torch.stack(rivals).max(0).values for rivals in zip(*window, strict=True)] for window in windows]
        flat = join([e for field in maps for e in field])
        made += affine(recombination, flat).tanh().split(dim)
    return made


def extraction(unit, c, v):
    if c.attention == "senet":
        x = senet(unit.attention, v)
    else:
        attended = attention(unit.attention[0], v, c.heads, disentangled=c.attention == "disentangled")
        x = [affine(unit.attention[1], e) for e in attended]
    if c.name == "frcnn":
        x = affine(unit.to_fields, join(generated(unit.generation, c, x))).chunk(len(v))
    context = affine(unit.context[1], deep(unit.context[0], join(v))).relu() if c.context else 1
    return [e * context for e in x]


def refined(layer, c, sets):
    if c is None:
        return sets
    means = [sum(own) / len(own) for own in sets]
    others = extraction(layer.complement, c, means)
    gates = [torch.sigmoid(w) for w in extraction(layer.gate, c, means)] if c.gate else [0] * len(sets)
    return [[e * gate + other * (1 - gate) for e in own] for own, other, gate in zip(sets, others, gates, strict=True)]


def vector_cross(layer, x0):
    x = x0
    for w, b in zip(layer.weight, layer.bias, strict=True):
        x = x0 * dot(x, w) + b + x
    return x


def matrix_cross(layer, x0):
    x = x0
    for each in layer.maps:
        x = x0 * (affine(each[1], affine(each[0], x)) if isinstance(each, nn.Sequential) else affine(each, x)) + x
    return x


def narrowed(c, v):
    return [e[: c.field_dims.get(f"f{i}")] for i, e in enumerate(v)]


def narrow_bilinear(layer, v):
    """With matrices of each pair's own two widths."""
    return [(a @ m[: len(a), : len(b)]) * b for m, (a, b) in zip(layer.matrices, pairs(v), strict=True)]


def aware_products(sets):
    return [dot(sets[i][j], sets[j][i]) for i, j in pairs(range(len(sets)))]


def direct(sets):
    return [own[i] for i, own in enumerate(sets)]


def lr(tower, c, v, w):
    return sum(w)


def fm(tower, c, v, w):
    return sum(w) + sum(dot(a, b) for a, b in pairs(v))


frnet = fm


def ffm(tower, c, sets, w):
    return sum(w) + sum(aware_products(sets))


def fwfm(tower, c, v, w):
    return sum(w) + sum(r * dot(a, b) for r, (a, b) in zip(tower.logits.weight.T, pairs(v), strict=True))


def fmfm(tower, c, v, w):
    return sum(w) + sum(product.sum() for product in narrow_bilinear(tower.products, narrowed(c, v)))


def afm(tower, c, v, w):
    products = [a * b for a, b in pairs(v)]
    shares = softmax([affine(tower.score, affine(tower.attention, p).relu()) for p in products])
    return sum(w) + affine(tower.logits, weighted_sum(shares, products))


def reweighted(factors, v, w):
    return fm(None, None, *([m * e for m, e in zip(factors, part, strict=True)] for part in (v, w)))


def ifm(tower, c, v, w):
    return reweighted([len(v) * share for share in softmax(affine(tower.factors, deep(tower.mlp, join(v))))], v, w)


def difm(tower, c, v, w):
    return reweighted(affine(tower.factors, join(interacting(tower.attention, c, v), deep(tower.mlp, join(v)))), v, w)


def nfm(tower, c, v, w):
    return sum(w) + head(tower, sum(a * b for a, b in pairs(v)))


def pnn(tower, c, v, w):
    return head(tower, join(v, [dot(a, b) for a, b in pairs(v)]))


def onn(tower, c, sets, w):
    return head(tower, join(direct(sets), aware_products(sets)))


def fint(tower, c, v, w):
    x = v
    for mixing, residual in zip(tower.mixing, tower.residual, strict=True):
        x = [sum(mixing[i, j] * e * first for j, first in enumerate(v)) + residual[i] * e for i, e in enumerate(x)]
    return head(tower, join(x))


def fibinet(tower, c, v, w):
    return sum(w) + head(tower, join(bilinear(tower.plain, v), bilinear(tower.excited, senet(tower.senet, v))))


def wide_deep(tower, c, v, w):
    return sum(w) + head(tower, join(v))


def deepfm(tower, c, v, w):
    return fm(tower, c, v, w) + head(tower, join(v))


def xdeepfm(tower, c, v, w):
    x, pooled = v, []
    for layer in tower.interactions.layers:
        x = [weighted_sum(row, [e * first for e in x for first in v]) for row in layer.weight]
        pooled += [e.sum() for e in x]
    return sum(w) + affine(tower.logits, join(pooled, deep(tower.mlp, join(v))))


def autoint(tower, c, v, w, disentangled=False, linear=affine):
    attended = affine(tower.attention_logits, join(interacting(tower.attention, c, v, disentangled)))
    return attended + (affine(tower.logits, deep(tower.mlp, join(v), linear=linear)) if c.hidden else 0)


def destine(tower, c, v, w):
    return autoint(tower, c, v, w, disentangled=True)


def autoint_apg(tower, c, v, w):
    def adaptive(layer, x):
        return layer.up.weight @ affine(layer.generator, x).view(c.rank, c.rank) @ layer.down.weight @ x + layer.up.bias

    return autoint(tower, c, v, w, linear=adaptive)


def dcn(tower, c, v, w):
    return affine(tower.logits, join(vector_cross(tower.cross, join(v)), deep(tower.mlp, join(v))))


def dcn_v2(tower, c, v, w):
    x = matrix_cross(tower.cross, join(v))
    return head(tower, x) if c.structure == "stacked" else affine(tower.logits, join(x, deep(tower.mlp, join(v))))


def dcfm(tower, c, v, w):
    low = join(w, sum(a * b for a, b in pairs(v)))
    branches = low, vector_cross(tower.cross, join(v)), deep(tower.mlp, join(v), identity)
    return affine(tower.logits, join(*(by * branch for by, branch in zip(c.branch_weights, branches, strict=True))))


def fgcnn(tower, c, sets, w):
    return pnn(tower, c, [own[0] for own in sets] + generated(tower.generation, c, [own[1] for own in sets]), w)


def final_mlp(tower, c, v, w):
    def stream(gate, names, mlp):
        given = join([v[int(name[1:])] for name in names]) if names else gate.constant[0]
        return deep(mlp, join(v) * 2 * affine(gate.scales, deep(gate.mlp, given)).sigmoid())

    first, second = (
        stream(tower.gate, c.context, tower.mlp),
        stream(tower.second_gate, c.second_context, tower.second_mlp),
    )
    heads = zip(first.chunk(c.heads), tower.bilinear, second.chunk(c.heads), strict=True)
    return affine(tower.logits, join(first, second)) + sum(
        join([a @ m @ b for m in ms.unbind(1)]) for a, ms, b in heads
    )


def final_net(tower, c, v, w):
    def factorized(layer, x):
        return join(affine(layer.linear, x), affine(layer.linear, x) * affine(layer.factor, x))

    gated = v
    if c.field_gate:
        gates = [weighted_sum(row, v) + bias for row, bias in zip(tower.gate.weight, tower.gate.bias, strict=True)]
        gated = v + [e * gate for e, gate in zip(v, gates, strict=True)]
    blocks = zip(tower.blocks, (gated, v), strict=False)
    return sum(affine(last, deep(mlp, join(x), identity, factorized)) for (mlp, last), x in blocks) / len(tower.blocks)


def dlrm(tower, c, v, w):
    bottom = deep(tower.bottom, join(v[1:2]))  # the second field is a number
    vectors = [bottom, v[0], *v[2:]]
    if c.interaction == "dcn_v2":
        return affine(tower.logits, deep(tower.top, matrix_cross(tower.cross, join(vectors))))
    return affine(tower.logits, deep(tower.top, join(bottom, [dot(a, b) for a, b in pairs(vectors)])))


def masknet(tower, c, v, w):
    def masked(block, x):
        mask = affine(block.mask[2], affine(block.mask[0], join(v)).relu())
        return normalised(affine(block.linear, mask * x), block.norm.weight, block.norm.bias).relu()

    x = join(v)
    if c.embedding_norm:
        x = join([*map(normalised, v, tower.norm.weight.chunk(len(v)), tower.norm.bias.chunk(len(v)))])
    if c.structure == "parallel":
        return head(tower, join(*(masked(block, x) for block in tower.blocks)))
    for block in tower.blocks:
        x = masked(block, x)
    return head(tower, x)


def wukong(tower, c, v, w):
    for layer in tower.layers:
        products = join([dot([a @ b for b in v], column) for a in v for column in layer.projection.weight])
        made = affine(layer.to_vectors, deep(layer.mlp, normalised(products, layer.fm_norm.weight, layer.fm_norm.bias)))
        new = [*made.chunk(c.fm_vectors), *(weighted_sum(row, v) for row in layer.compression.weight)]
        old = v if len(new) == len(v) else [weighted_sum(row, v) for row in layer.residual.weight]
        v = [normalised(a + b, layer.norm.weight, layer.norm.bias) for a, b in zip(new, old, strict=True)]
    return head(tower, join(v))


def din(tower, c, v, w, history):
    (unit,), candidate = tower.units, v[int(c.candidates.get("seen", "f2")[1:])]
    interest = torch.zeros_like(candidate)
    for event in history:
        hidden = affine(unit.of_event, join(event, event * candidate)) + affine(unit.of_candidate, candidate)
        interest = interest + event * affine(unit.score, hidden.where(hidden > 0, unit.activation.weight * hidden))
    return affine(tower.logits, deep(tower.mlp, join(v, interest), dice))


def mmoe(tower, c, v, w):
    x, logits = join(v), []
    experts, gates = [deep(expert, x) for expert in tower.experts], affine(tower.gates, x)
    for (hidden, last), gate in zip(tower.heads, gates.split(c.experts), strict=True):
        mixed = sum(score.exp() / gate.exp().sum() * expert for score, expert in zip(gate, experts, strict=True))
        logits.append(affine(last, deep(hidden, mixed)))
    return torch.cat(logits)


def frcnn_f(tower, c, v, w):
    dim, wide = len(v[0]), v
    if c.field_dims:
        v = narrowed(c, v)
        wide = [e @ matrix[: len(e)] for e, matrix in zip(v, tower.widening, strict=True)]
    vectors = [own[0] for own in refined(tower.refinement, c.refine, [[e] for e in wide])]
    if c.fmfm:
        products = [nn.functional.pad(p, (0, dim - len(p))) for p in narrow_bilinear(tower.products, v)]
        if c.fmfm == "per_field":
            seconds = [j for _, j in pairs(range(len(v)))]
            products = [sum(p for p, j in zip(products, seconds, strict=True) if j == at) for at in range(1, len(v))]
        vectors, w = vectors + products, w + [product.sum() for product in products]
    return fm(tower, c, vectors, w)


def attended_features(tower, c, sets):
    def attend(block, own):
        return [e + a for e, a in zip(own, attention(block.attention, own, scaled=True), strict=True)]

    if c.attention in ("before", "both"):
        sets = [attend(tower.before, own) for own in sets]
    if c.attention not in ("after", "both"):
        return join(direct(sets), aware_products(sets))
    fields = range(len(sets))
    after = [attend(tower.after, [sets[i][j] * sets[j][i] for j in fields]) for i in fields]
    return join(direct(sets), [(after[i][j].sum() + after[j][i].sum()) / 2 for i, j in pairs(fields)])


def faem(tower, c, sets, w):
    return sum(w) + affine(tower.low_order, attended_features(tower, c, sets))


def faenn(tower, c, sets, w):
    return faem(tower, c, sets, w) + head(tower, attended_features(tower, c, sets))
