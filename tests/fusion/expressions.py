"""Seeded random expressions, as source code, and arguments for them."""

import numpy as np

import numbact

# Fused, these give the bits that they give unfused.
EXACT = [
    *("{} + {}", "{} - {}", "{} * {}", "{} / (1 + {} ** 2)", "-{}", "abs({})", "0.3 * {}"),
    *("2 - {}", "np.maximum({}, {})", "np.minimum({}, 0.5)", "np.sqrt(1 + abs({}))"),
    *("np.where({} > 0.25, {}, {})", "np.where(({} < 1) & ~({} < 0) | mask, {}, -1.5)"),
    *("{} * mask", "{} * rate", "numbact.sigmoid({})", "numbact.gelu({}, 'tanh')"),
    *("numbact.relu({})", "numbact.softplus({}, rate)", "numbact.softshrink({}, rate / 4)"),
    *("numbact.clamp({}, max=1)", "numbact.mish({})", "numbact.tanh_backward(rate, {})"),
    "numbact.swiglu(t := {}, -t)",
]
ROUNDED = [
    *("np.exp(-abs({}))", "np.expm1(numbact.softsign({}))", "np.log(2 + abs({}))", "np.tanh({})"),
    *("np.log1p({} ** 2)", "np.sin({})", "np.cos({})", "numbact.softsign({}) ** 3"),
    *("(1 + abs({})) ** -0.7", "(1.5 + np.sin({})) ** np.cos({})", "(1 + abs({})) ** -5"),
]
ENDINGS = ["{}.sum()", "{}.mean() * rate + 1", "-np.sum({}, axis=-1)", "{}.mean(0, keepdims=True)"]
ARRAYS = ["a", "b", "c"]


def function(rng, forms, endings=("{}",), steps=7):
    """Of a, b, c, mask and rate. It has two results."""
    names, lines = [*ARRAYS], []
    for step in range(steps):
        form = forms[rng.integers(len(forms))]
        recent = [names[-1 - min(int(rng.exponential(3)), len(names) - 1)] for _ in range(3)]
        lines.append(f"v{step} = {form.format(*recent)}")
        names.append(f"v{step}")
    lines.append(f"return {rng.choice(endings).format(f'({names[-1]} + a)')}, {names[-3]}")
    source = "\n    ".join(["def f(a, b, c, mask, rate):", *lines])
    exec(source, scope := {"np": np, "numbact": numbact})
    scope["f"].__doc__ = source
    return scope["f"]


def laid_out(array, rng):
    match rng.integers(5) if array.ndim else 0:
        case 1:
            return np.asfortranarray(array)
        case 2:
            return np.repeat(array, 2, -1)[..., ::2]
        case 3:
            return array[::-1].copy()[::-1]
    return array


def arguments(rng, dtypes):
    full = tuple(rng.choice([1, 2, 5, 17, 130], rng.integers(1, 4)))[-3:]

    def drawn(least_rank):
        shape = [n if rng.random() < 0.7 else 1 for n in full]
        shape = shape[-rank:] if (rank := max(least_rank, rng.choice([0, 1, 3, 3]))) else ()
        return np.asarray(rng.standard_normal(shape))

    arrays = [drawn(name == "a").astype(dtypes[rng.integers(len(dtypes))]) for name in ARRAYS]
    return *(laid_out(each, rng) for each in (*arrays, drawn(1) > 0)), rng.uniform(0.5, 2)
