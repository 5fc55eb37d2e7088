"""DeepFM and its optimisers in plain PyTorch, row by row in float64, as the truth that training must match."""

import math
from itertools import combinations

import torch
from torch import nn

from ctrdist.data.rows import IDS, LABELS, LIST, NUMBERS, SCALES, VECTOR, WEIGHTS


class PlainDeepFM(nn.Module):
    def __init__(self, schema, start, dim, hidden):
        super().__init__()
        self.schema, self.dim = schema, dim
        self.tables = nn.ParameterDict({name: start[f"table.{name}"].clone() for name in schema.tables})
        self.layers = {}
        for number, (inputs, units) in enumerate(zip([len(schema.fields) * dim, *hidden], hidden, strict=False)):
            self.layers[f"tower.mlp.linear{number}"] = nn.Linear(inputs, units, bias=False)
            self.layers[f"tower.mlp.norm{number}"] = nn.BatchNorm1d(units)
            self.layers[f"relu{number}"] = nn.ReLU()
        self.layers["tower.logits"] = nn.Linear(hidden[-1], 1, bias=False)
        self.mlp = nn.Sequential(*self.layers.values())
        self.bias = nn.Parameter(start["bias"].clone())
        for prefix, layer in self.layers.items():
            layer.load_state_dict({key: start[f"{prefix}.{key}"] for key in layer.state_dict()})
        self.double()

    def weights(self):
        layers = {
            f"{prefix}.{key}": v for prefix, layer in self.layers.items() for key, v in layer.state_dict().items()
        }
        return layers | {f"table.{name}": table for name, table in self.tables.items()} | {"bias": self.bias}

    def embed(self, rows, row):
        fields, numbers = [], iter(rows.array(NUMBERS)[row])
        for field, code in zip(self.schema.single, rows.array(IDS)[row], strict=True):
            fields.append(self.tables[field.table][code] * (float(next(numbers)) if field.kind == "number" else 1))
        for field in self.schema.fields:
            if field.ragged:
                codes = rows.ragged(LIST + field.name)[row : row + 1].values
                scales = [1 / max(len(codes), 1)] * len(codes)
                if field.weighted:
                    scales = rows.ragged(SCALES + field.name)[row : row + 1].values.tolist()
            elif field.kind == "vector":
                scales = rows.array(VECTOR + field.name)[row].tolist()
                codes = range(len(scales))
            else:
                continue
            table = self.tables[field.table]
            terms = (table[code] * scale for code, scale in zip(codes, scales, strict=True))
            fields.append(sum(terms, torch.zeros_like(table[0])))
        return torch.stack(fields)

    def forward(self, rows):
        embedded = torch.stack([self.embed(rows, row) for row in range(len(rows))])
        vectors = embedded[..., : self.dim]
        pairs = sum((vectors[:, i] * vectors[:, j]).sum(1) for i, j in combinations(range(vectors.shape[1]), 2))
        self.mlp.train(len(rows) > 1)  # one row has no statistics of its own
        return self.bias + embedded[..., self.dim].sum(1) + pairs + self.mlp(vectors.flatten(1))[:, 0]


def train_plainly(config, schema, start, batches, steps_per_epoch, mean_weight):
    model = PlainDeepFM(schema, start, config.model.embedding_dim, config.model.hidden)
    tables = config.tables
    sparse = [table for table in model.tables.values() if 4 * table.numel() >= tables.dense_below]
    dense = [table for table in model.tables.values() if 4 * table.numel() < tables.dense_below]
    groups = [{"params": [model.bias, *model.mlp.parameters()]}, {"params": dense, "weight_decay": tables.l2}]
    kind = torch.optim.SGD if config.train.optimizer == "sgd" else torch.optim.Adam
    optimizer = kind(groups, lr=config.train.learning_rate)
    accumulators = [torch.zeros(len(table), 1).double() for table in sparse]
    for rows in batches:
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        labels = torch.from_numpy(rows.array(LABELS)).double()
        weights = torch.from_numpy(rows.array(WEIGHTS)).double() / mean_weight if WEIGHTS in rows.columns else None
        logits = model(rows) - math.log(config.data.keep_negatives)
        nn.functional.binary_cross_entropy_with_logits(logits, labels, weights).backward()
        optimizer.step()
        with torch.no_grad():
            for table, accumulator in zip(sparse, accumulators, strict=True):
                accumulator += table.grad.square().mean(1, keepdim=True)
                divisor = 1 if tables.optimizer == "sgd" else accumulator.sqrt() + tables.eps
                table -= tables.learning_rate * table.grad / divisor
                table *= math.exp(-tables.decay / steps_per_epoch)
    return {name: weight.detach().float() for name, weight in model.weights().items()}
