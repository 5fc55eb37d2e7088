"""Users' interest in each category, as ACCDN is given it."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from ctrdist.api.models import Model
from ctrdist.api.runs import Run
from ctrdist.config import Layout
from ctrdist.data.preparation.dataset import Dataset
from ctrdist.data.reading.chunk import Wanted
from ctrdist.data.reading.inputs import read_inputs
from ctrdist.data.rows import NAME, VECTOR
from ctrdist.data.values.lists import split_entries
from ctrdist.data.values.tokens import as_text, token_keys
from ctrdist.errors import ConfigError, CtrdistError

_USUAL_USERS, _MOST_USERS, _USERS_IN_THE_MEAN = 3, 24, 1000


def user_interests(model: Model, users: list[str] | None) -> dict[str, Any] | None:
    """Those of `users`, or of the three most active, beside the mean user's. None if the model has no interests."""
    pairer, source = model.predictor.scorer.pairer, model.predictor.encoder.source
    if not (pairer and (feature := source.named("interest"))):
        if users:
            raise ConfigError("this model has no feature of type interest, so there is nothing to show for a user")
        return None
    roster = pairer.log.users
    users = users or roster.text(NAME, 1 + np.argsort(-roster.counts[1:], kind="stable")[:_USUAL_USERS]).to_pylist()
    if len(users) > _MOST_USERS:
        raise ConfigError(f"name at most {_MOST_USERS} users, not {len(users)}")
    keys = token_keys(pa.array(users, pa.string()))
    for user in (user for user, position in zip(users, roster.find(keys), strict=True) if not position):
        raise ConfigError(f"the model does not know the user {user!r}")
    # Keys are hashes, so the first are a random sample. Column 0 is of no category.
    chosen, others = (
        pairer.users_now(each).array(VECTOR + feature)[:, 1:] for each in (keys, roster.keys[:_USERS_IN_THE_MEAN])
    )
    names = _category_names(model, str(source.features[feature].of))
    categories = [names.get(code, f"category {code}") for code in range(1, chosen.shape[1] + 1)]
    return {
        "categories": categories,
        "users": dict(zip(users, chosen.tolist(), strict=True)),
        "mean": others.mean(0).tolist(),
    }


def _category_names(model: Model, feature: str) -> dict[int, str]:
    """A model keeps only hashes of ids, so their text is sought in a run's files, if those are still there."""
    encoder, names = model.predictor.encoder, dict[int, str]()
    source, vocabulary = encoder.source, encoder.vocabulary_of(encoder.source.table_of(feature))
    if not (isinstance(model, Run) and vocabulary):
        return names
    options, column = source.features[feature], source.column_of(feature)
    with suppress(CtrdistError):
        dataset = Dataset(model.config.data)
        join = next((name for name, joined in source.joined.items() if feature in joined.features), None)
        layout: Layout = dataset.joins[join] if join else source
        inputs = dataset.side_inputs[join] if join else dataset.inputs["train"]
        wanted = Wanted(None, [column]) if join else Wanted.with_label(source.label, [column])
        for _, block in read_inputs(inputs, layout, wanted):
            values = block.parse().columns[column]
            text = as_text(
                split_entries(values, options.separator).values if options.type == "list" else values
            ).unique()
            codes = vocabulary.codes(token_keys(text)).tolist()
            names |= {
                code: (word or "").strip() or "(missing)"
                for code, word in zip(codes, text.to_pylist(), strict=True)
                if code
            }
            if len(names) == len(vocabulary.keys):
                break
    return names
