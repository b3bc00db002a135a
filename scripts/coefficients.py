"""Print the polynomials of the vector functions, which belong in src/keenfit/engine/math/coefficients.py."""

import mpmath as mp

mp.mp.dps = 80


def fitted(term, low, high, count):
    """The near-minimax polynomial for the power series with these terms, lowest power first."""
    series = [term(k) for k in reversed(range(60))]
    return [float(c) for c in reversed(mp.chebyfit(lambda x: mp.polyval(series, x), [low, high], count))]


def pieces(value, count, bits):
    """Doubles that add up to the value. All but the last are short, so their products with whole numbers are exact."""
    found = []
    for _ in range(count - 1):
        with mp.workprec(bits):
            found.append(+value)
        value -= found[-1]
    return [float(piece) for piece in (*found, value)]


half_ln2, eighth_turn = mp.log(2) / 2, (mp.pi / 4) ** 2
tables = {
    "LN2": pieces(mp.log(2), 2, 40),
    "HALF_PI": pieces(mp.pi / 2, 3, 35),
    "EXP": fitted(lambda k: 1 / mp.factorial(k + 2), -half_ln2, half_ln2, 10),
    "LOG": fitted(lambda k: mp.mpf(2) / (2 * k + 3), 0, (3 - 2 * mp.sqrt(2)) ** 2, 7),
    "SIN": fitted(lambda k: (-1) ** (k + 1) / mp.factorial(2 * k + 3), 0, eighth_turn, 6),
    "COS": fitted(lambda k: (-1) ** k / mp.factorial(2 * k + 4), 0, eighth_turn, 6),
}
print('"""These constants of the vector functions were written by scripts/coefficients.py."""\n')
for name, values in tables.items():
    print(f"{name} = (\n" + "".join(f"    {value!r},\n" for value in values) + ")")
