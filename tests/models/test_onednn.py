"""oneDNN's private operators are used where they work, and plain torch where they do not."""

import pytest
import torch
import torchvision

from storyctl.models.fast import linear
from storyctl_plugins.encoders import resnet

PROBES = (linear._onednn_works, resnet._fused_convolution_works)

pytestmark = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512")
    or not torch.backends.mkldnn.is_available(),
    reason="oneDNN is called directly only on x86",
)


@pytest.fixture(autouse=True)
def untried():
    for probe in PROBES:
        probe.cache_clear()
    yield
    for probe in PROBES:
        probe.cache_clear()


@pytest.fixture(params=["raises", "differs"])
def spoil(request, monkeypatch):
    def spoil_operator(name):
        operator = getattr(torch.ops.mkldnn, name)

        def changed(*arguments):
            if request.param == "raises":
                raise RuntimeError("expected other arguments")
            return operator(*arguments) + 1

        monkeypatch.setattr(torch.ops.mkldnn, name, changed)

    return spoil_operator


def test_sound_operators_pass_even_under_autocast_and_draw_no_random_numbers():
    state = torch.get_rng_state()
    with torch.autocast("cpu"):
        assert all(probe() for probe in PROBES)
    assert torch.equal(torch.get_rng_state(), state)


def test_products_do_without_a_changed_operator(spoil):
    spoil("_linear_pointwise")
    rows, matrix = torch.randn(3, 4), torch.randn(4, 5)
    torch.testing.assert_close(linear.PackedMatmul(matrix, None, packed_for=3)(rows), rows @ matrix)
    assert not linear.uses_onednn(rows)


@torch.inference_mode()
def test_a_resnet_does_without_a_changed_operator(spoil):
    spoil("_convolution_pointwise")
    layers = torchvision.models.resnet
    model = layers.ResNet(layers.BasicBlock, [1, 1, 1, 1]).eval()
    model.fc = torch.nn.Identity()
    pixels = torch.randn(1, 3, 32, 32)
    found = resnet.FoldedResNet(model)(pixels)
    torch.testing.assert_close(found, model(pixels), rtol=0, atol=1e-3)
    assert linear.uses_onednn(pixels)
