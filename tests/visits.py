"""Random tables in which patients come back, and nothing but the patient tells the label."""

import string

import numpy as np
import pandas as pd

ID_STYLES = {
    "sequence": lambda random, n: np.arange(n) + random.choice([1, 101, 10_000]),
    "lot": lambda random, n: random.choice(np.arange(100_000, 999_999), n, replace=False),
    "short lot": lambda random, n: random.choice(np.arange(1, 999), n, replace=False),
    "code": lambda random, n: [f"KH/{number:04}" for number in random.choice(9999, n, replace=False)],
    "name": lambda random, n: [f"{random_word(random).title()} {random_word(random).title()}" for _ in range(n)],
    "phone": lambda random, n: [f"080{number}" for number in random.integers(10**7, 10**8, n)],
}
CONSTANTS = {
    "age": lambda random, n: random.integers(1, 80, n),
    "weight": lambda random, n: random.normal(55, 14, n).round(1),
    "sex": lambda random, n: random.choice(["F", "M"], n),
    "height": lambda random, n: random.normal(160, 12, n).round().astype(int),
    "district": lambda random, n: random.choice(["North", "River", "Town", "Hills"], n),
}


def random_word(random):
    return "".join(random.choice(list(string.ascii_lowercase), 7))


def draw_visits(seed, style, constants=("age", "weight"), patients=100, visits=(3, 3)):
    """The table, whose column `who` names the patient unless `style` is None, and each row's patient."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame({name: CONSTANTS[name](random, patients) for name in constants}, index=range(patients))
    if style is not None:
        people.insert(0, "who", ID_STYLES[style](random, patients))
    people["severe_malaria"] = random.permutation(patients) % 2
    patient = random.permutation(np.repeat(people.index, random.integers(visits[0], visits[1] + 1, patients)))
    table = people.loc[patient].reset_index(drop=True)
    table["temperature"] = random.normal(38, 1, len(table)).round(1)
    table["platelets"] = random.lognormal(5.2, 0.5, len(table)).round().astype(int)
    return table, patient


def draw_any_visits(seed):
    """As `draw_visits`, with the design and the column names drawn too."""
    random = np.random.default_rng(seed)
    style = [*ID_STYLES, None, None][seed % (len(ID_STYLES) + 2)]
    constants = random.permutation(list(CONSTANTS))[: random.integers(len(CONSTANTS) + 1)]
    most = int(random.choice([2, 4, 12]))
    table, patient = draw_visits(
        seed, style, constants, int(random.integers(60, 160)), (random.choice([1, most]), most)
    )
    return table.rename(columns={name: random_word(random) for name in table if name != "severe_malaria"}), patient
