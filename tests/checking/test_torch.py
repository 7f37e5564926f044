"""`autograd="torch"`, against the real PyTorch."""

from functools import partial

import numpy as np
import pytest

import numbact
from numbact.cli.main import main
from tests.helpers import each_dtype, normal

pytestmark = pytest.mark.slow
check = partial(numbact.gradcheck, autograd="torch", raise_exception=False)
X = normal((4, 6), np.float64)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def function(torch, forward, slope):
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, grad):
            return grad * slope(*context.saved_tensors)

    return Own


@each_dtype
def test_hardswish_and_a_function_with_the_old_slopes(torch, dtype):
    hardswish, slopes = torch.nn.functional.hardswish, {-3: 0, 3: 1}
    old = function(torch, hardswish, lambda x: torch.where(x.abs() <= 3, x / 3 + 0.5, x > 0))
    assert check(hardswish, X, dtype=dtype, expect_slope=slopes)
    failures = check(old, X, dtype=dtype, expect_slope=slopes).failures
    assert [(each.x, round(each.got, 1)) for each in failures] == [(-3, -0.5), (3, 1.5)]


def test_the_command_and_its_hint(torch, capsys):
    command = ["gradcheck", "torch.nn.functional:hardswish", "--expect-slope=-3:0,3:1"]
    assert main([*command, "--autograd", "torch"]) == 0
    assert (
        main(
            ["gradcheck", "torch.nn:Softplus", "--param=beta=2", "--autograd=torch", "--no-probes"]
        )
        == 0
    )
    assert main(command) == 2
    assert "--autograd torch" in capsys.readouterr().err
    on_device = main([*command, "--autograd", "torch", "--device", "cuda"])
    assert on_device == (0 if torch.cuda.is_available() else 2)


def test_what_plainly_needs_the_option_gets_a_hint(torch):
    for func, x in [
        (torch.nn.Tanh(), X),
        (torch.sin, X),
        (lambda x: x.sin(), torch.ones(3, requires_grad=True)),
    ]:
        with pytest.raises(TypeError, match='pass autograd="torch"'):
            numbact.gradcheck(func, (x,))


@each_dtype
def test_a_module_with_its_parameters_is_checked_and_left_alone(torch, dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.BatchNorm1d(3), torch.nn.SiLU(True))
    model[0].bias.requires_grad_(False)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    report = check(model, (torch.tensor(X),), dtype=dtype)
    assert report, str(report)
    assert {"0.bias", "1.running_mean"} < {each.path for each in report.notes}
    assert all(torch.equal(each, before[name]) for name, each in model.state_dict().items())
    assert [each.grad for each in model.parameters()] == [None] * 4


def test_a_wrong_gradient_of_a_parameter_is_named(torch):
    class Leaky(torch.nn.Embedding):
        def forward(self, tokens):
            return self.weight[tokens] * self.weight[0].detach()

    (failure,) = check(Leaky(4, 2), (torch.tensor([1, 3]),)).failures
    assert (failure.input, failure.path, failure.index[0]) == (None, "weight", 0)


def test_the_second_order(torch):
    wrong = function(torch, torch.sin, lambda x: torch.cos(x.detach()))
    assert check(wrong, X)
    assert str(check(wrong, X, order=2).failures[0]).startswith("second order")
    assert check(torch.sin, X, order=2)
    assert check(lambda x, w: torch.softmax(x @ w, -1), (X, X.T / 9), order=2, dtype="float32")


def test_what_a_backward_does_to_grad(torch):
    def with_backward(rule):
        own = function(torch, torch.sin, None)
        backward = staticmethod(lambda context, grad: rule(grad, *context.saved_tensors))
        return type("Own", (own,), {"backward": backward})

    detaching = with_backward(lambda grad, x: grad.detach() * x.cos())
    assert check(detaching, X)
    assert check(detaching, X, order=2).failures[0].cause == "grad is detached in the backward"
    assert (
        check(with_backward(lambda grad, x: grad.mul_(x.cos())), X).failures[0].kind == "mutation"
    )


def test_a_function_is_never_left_to_the_tape(torch):
    wrong = function(torch, lambda x: x**3, lambda x: 999)
    for func in (wrong.apply, lambda x: wrong.apply(x)):
        with pytest.raises(TypeError, match='pass autograd="torch"'):
            numbact.gradcheck(func, (X,))


def test_a_modules_method_has_its_parameters_and_strides_are_kept(torch):
    seen = []

    class Own(torch.nn.Linear):
        def loss(self, x):
            seen.append(x.is_contiguous())
            return (x @ self.weight.detach().T).sum()

    with torch.inference_mode():
        assert check(torch.tanh, X)
    assert [each.path for each in check(Own(6, 2).loss, X.T.copy().T).failures] == ["module.weight"]
    assert seen[0] is False


def test_trees_constants_and_requires_grad(torch):
    def f(parts, target, classes, scale):
        y = torch.cat(parts)
        loss = torch.nn.functional.cross_entropy(y * scale, classes)
        return {"loss": loss, "both": (y * target, y.argmax())}

    parts = [torch.tensor(X[n : n + 2], requires_grad=True) for n in (0, 2)]
    report = check(f, (parts, torch.tensor(X), np.arange(4), 0.5))
    assert (report.status, [each.input for each in report.notes]) == ("pass", [1, 2, 3])


def test_a_pair_of_kernels_on_tensors(torch):
    assert check(torch.sin, X, backward=lambda grad, x: grad * x.cos(), order=2)
    assert check(torch.sin, X, gradient=torch.sin, dtype=torch.bfloat16).failures
