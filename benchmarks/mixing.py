"""Checks a limit of detection by mixing the scores of real infected cells into those of a real healthy slide."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from giemsa.diagnosis import counts
from giemsa.diagnosis.evidence import Evidence
from giemsa.diagnosis.expectations import Controls, Expectations
from giemsa.diagnosis.limits import limit_of_detection
from giemsa.diagnosis.reader import Reader
from giemsa.evaluation.parasitaemia import RED_CELLS_A_MICROLITRE
from giemsa.fields.objects import centres, diameters
from giemsa.fields.records import FieldRecord
from giemsa.fields.tally import LEVEL_COLUMNS, LEVELS

CELLS = 5000


def levels_of_parasites(reader: Reader, boxes: Sequence[pd.DataFrame], records: Sequence[FieldRecord]) -> list[int]:
    """One that no scored object holds is too faint to count."""
    levels = []
    for own, record in zip(boxes, records, strict=True):
        if not record.scored.problem:
            objects = counts.call_objects(record.scored.objects, reader.point, reader.scorer.classifier.names)
            distances = np.linalg.norm(centres(own[own["kind"] == "infected"])[:, None] - centres(objects), axis=2)
            levels += np.where(2 * distances <= diameters(objects), objects["level"], -1).max(axis=1).tolist()
    return levels


def check_limits(
    reader: Reader, slides: Sequence[tuple[Any, pd.DataFrame, list[FieldRecord]]], trials: int
) -> Iterator[dict[str, object]]:
    """For each laboratory's first healthy slide, whose fields are repeated until they hold 5,000 cells.

    The parasites are those of the same laboratory, if it has any. They come from all its patients, or from one.
    """
    ill = [
        (person.laboratory, levels_of_parasites(reader, person.boxes, records))
        for person, _, records in slides
        if person.count("infected")
    ]
    healthy = {person.laboratory: rest for person, *rest in slides[::-1] if not person.count("infected")}
    expectations, random = Expectations(reader.point, reader.scorer.film), np.random.default_rng(0)
    for laboratory, (samples, records) in healthy.items() if trials else ():
        fields, objects = counts.tabulate(
            samples, records, reader.scorer.classifier.names, reader.scorer.film, reader.point, None
        )
        fields = counts.count_objects(fields, counts.counted_objects(objects, fields), reader.scorer.film)
        setting = expectations.setting_of(fields := fields[fields["used"]], Controls(fields[:0], expectations))
        fields = fields.iloc[np.arange(round(CELLS / fields["chances"].mean())) % len(fields)]
        chances, own = fields["chances"].to_numpy(), fields[LEVEL_COLUMNS].to_numpy()
        limit = limit_of_detection(Evidence(chances, own, setting.expected))
        donors = [levels for name, levels in ill if name == laboratory] or [levels for _, levels in ill]
        row = {
            "on": laboratory,
            "known": setting.is_known_laboratory,
            "limit": round(RED_CELLS_A_MICROLITRE * limit, -2),
        }
        for name, pools in (("all", [np.concatenate(donors)]), ("one", donors)) if limit > 0 else ():
            outcomes = []
            for trial in range(trials):
                pool = pools[trial % len(pools)]
                shares = np.bincount(np.add(pool, 1), minlength=LEVELS + 1) / len(pool)
                added = random.multinomial(random.binomial(chances, limit), shares)[:, 1:]
                mixed = Evidence(chances, own + added, setting.expected)
                outcomes.append((mixed.is_convincing and mixed.is_in_separate_fields, mixed.is_suspicious))
            row[f"detected, from {name}"], row[f"suspicious, from {name}"] = np.mean(outcomes, axis=0)
        yield row
