import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso
from sklearn.mixture import GaussianMixture

import numbact
from examples import digits, gaussian_mixture, gpt2, lasso, negative_binomial, poisson


@pytest.mark.parametrize("alpha", [0.01, 0.1, 1.0])
def test_the_lasso_coefficients_are_scikit_learns(alpha):
    features, target = load_diabetes(return_X_y=True)
    expected = Lasso(alpha, tol=1e-14, max_iter=1_000_000).fit(features, target).coef_
    # With no absolute tolerance, the zeros must be exact.
    np.testing.assert_allclose(lasso.fit_lasso(features, target, alpha), expected, rtol=1e-7)


def test_the_lasso_script_prints_each_coefficient(capsys):
    lasso.main()
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert (len(printed), printed["age"], printed["bmi"]) == (10, "0.00", "517.22")


def test_the_mlp_learns_the_digits():
    assert digits.held_out_accuracy() >= 0.95


def test_the_physics_informed_network_finds_the_solution():
    assert poisson.largest_error() < 1e-4


def test_the_standard_errors_are_statsmodels():
    features, counts = negative_binomial.simulate()
    estimates, errors = negative_binomial.fit(features, counts)
    model = pytest.importorskip("statsmodels.discrete.discrete_model").NegativeBinomial
    expected = model(counts, features).fit(
        method="bfgs", gtol=1e-10, maxiter=200, disp=False, warn_convergence=False
    )
    np.testing.assert_allclose((estimates, errors), (expected.params, expected.bse), 1e-5)


def test_the_mixtures_likelihood_is_scikit_learns():
    data, means = gaussian_mixture.iris()
    expected = GaussianMixture(3, means_init=means, tol=1e-12, reg_covar=0, random_state=0).fit(
        data
    )
    got = gaussian_mixture.mean_log_likelihood(gaussian_mixture.fit(data, means), data)
    assert got == pytest.approx(expected.score(data), rel=1e-8)


@pytest.mark.slow
def test_a_tiny_gpt2_passes_gradcheck():
    config = {"n_layer": 1, "n_head": 2, "layer_norm_epsilon": 1e-5}
    shapes = {"wte.weight": (7, 4), "wpe.weight": (5, 4)}
    layers = {"ln_f": (4,), "h.0.ln_1": (4,), "h.0.ln_2": (4,), "h.0.attn.c_attn": (4, 12)}
    layers |= {"h.0.attn.c_proj": (4, 4), "h.0.mlp.c_fc": (4, 6), "h.0.mlp.c_proj": (6, 4)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    vector, unflatten = numbact.flatten({k: rng.standard_normal(v) for k, v in shapes.items()})
    assert numbact.gradcheck(lambda v: gpt2.loss(unflatten(v), config, [3, 0, 6, 3, 1]), (vector,))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_distilgpt2_has_the_logits_and_the_gradient_that_transformers_gives():
    torch, transformers = map(pytest.importorskip, ["torch", "transformers"])
    weights, config, tokenizer = gpt2.load()
    tokens = tokenizer.encode("Activation functions are right at the edges.").ids
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2").double().eval()
    logits = model(torch.tensor([tokens])).logits[0]
    expected = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(tokens[1:]))
    expected.backward()

    got = gpt2.logits(weights, config, tokens)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, logits.detach().numpy(), 1e-5, 1e-4)
    # In float32 the rounding of either library's products would hide a small fault.
    weights = {name: each.astype(np.float64) for name, each in weights.items()}
    loss, gradients = numbact.value_and_grad(gpt2.loss)(weights, config, tokens)
    assert loss == pytest.approx(expected.item(), 1e-12)
    wanted = {name: each.grad.numpy() for name, each in model.transformer.named_parameters()}
    assert gradients.keys() == wanted.keys()
    for name, own in wanted.items():
        assert np.linalg.norm(gradients[name] - own) < 1e-10 * np.linalg.norm(own), name
