"""What the virtual GPU relies on inside PyTorch."""

import ast
import re
from contextlib import nullcontext
from pathlib import Path

import pytest

import ai_foundations
from ai_foundations.measure import virtual_gpu
from ai_foundations.utils.errors import InputError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.needs("torch")

PACKAGE = Path(ai_foundations.__file__).parent


def is_private(name):
    return re.fullmatch(r"_[A-Za-z]\w*", name) is not None


def private_names(source):
    """Those reached from torch, and any attribute or string that one of its objects has."""
    tree = ast.parse(source)
    roots, found = {"torch", "aten"}, set()
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if parts[0] == "torch":
                    roots.add(alias.asname or alias.name)
                    found.update(parts)
    objects = (
        *(torch, torch._C, torch.cuda, torch.cuda.memory, torch.autograd, torch.Tensor),
        *(torch.nn.Module(), torch.UntypedStorage, torch.ops.aten, torch.ops.aten.mm.default),
    )
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            root = ast.unparse(node).split(".")[0]
            if root in roots or (root != "self" and any(hasattr(x, node.attr) for x in objects)):
                found.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            if re.fullmatch(r"torch[\w.:]+", text):
                found.update(re.split("[.:]", text))
            elif is_private(text) and any(hasattr(x, text) for x in objects):
                found.add(text)
    return set(filter(is_private, found))


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "from torch.utils._pytree import tree_map",
        "from torch.nn import init as start; start._calculate_correct_fan",
        "aten._to_copy",
        "tensor._version",
        "patches.wrap(torch.nn.Module, '_apply', convert)",
        "patches.on_import('torch.distributed._tools', change)",
    ],
)
def test_a_private_name_is_found_however_it_is_written(source):
    assert private_names(source)


def test_one_file_has_every_private_name_of_torch():
    sources = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    found = {
        path.name: names
        for path, source in sources.items()
        if re.search(r"(import|from) torch|torch_internals", source)
        and (names := private_names(source))
    }
    assert found.pop("torch_internals.py") and found == {}


@pytest.mark.parametrize("name", ["_C._current_graph_task_id", "nn.Module._apply"])
def test_a_torch_that_lacks_a_name_is_refused_with_the_tested_versions(name, monkeypatch):
    with virtual_gpu("T4"):
        pass
    with monkeypatch.context() as broken:
        broken.delattr(f"torch.{name}")
        with pytest.raises(InputError, match=rf"{name}.*2\.11 to 2\.14\.1"), virtual_gpu("T4"):
            pytest.fail("The code was run.")
    with virtual_gpu("T4"):
        assert torch.cuda.is_available()


@pytest.mark.parametrize(("version", "is_checked"), [("2.9.1", 1), ("2.14.1+cpu", 0), ("2.15", 1)])
def test_an_untested_release_is_checked_before_any_work(version, is_checked, monkeypatch):
    from ai_foundations.virtual import torch_internals, torch_versions

    monkeypatch.setattr(torch_versions.metadata, "version", lambda name: version)
    monkeypatch.delattr("torch._C._current_graph_task_id")
    with pytest.raises(torch_internals.UnsupportedTorch) if is_checked else nullcontext():
        torch_versions.require_usable_torch()


def test_the_autocast_lists_are_pytorchs_own():
    from ai_foundations.virtual import autocast

    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    macros = dict(re.findall(r"#define AT_FORALL_(\w+)\(_\)(.*)", header.replace("\\\n", "")))

    def listed(macro):
        return {name.replace(", ", ".") for name in re.findall(r"_\(([\w, ]+)\)", macros[macro])}

    # These run only inside CUDA's attention and recurrent cells, which are cast as a whole.
    inner = {"_thnn_fused_lstm_cell", "_thnn_fused_gru_cell", "_scaled_dot_product_flash_attention"}
    norms = set(re.findall(r'"(.+?)"', macros["DIFFERENT_REDISPATCH_SIGNATURE"]))
    theirs = {
        "lower": listed("LOWER_PRECISION_FP") - inner | set(autocast.RECURRENT),  # those of cuDNN
        "fp32": listed("FP32") | norms,
        "fp32 result": listed("FP32_SET_OPT_DTYPE"),
        "widest": listed("PROMOTE"),
    }
    for policy, names in theirs.items():
        ours = {name for name in autocast.POLICIES if autocast.policy_of(name) == policy}
        assert ours == {name for name in names if not re.search("[Dd]imname|names_", name)}
