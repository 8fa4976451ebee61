"""Seeded states of every kind that can be saved, for workers to import."""

import collections
import sys

import numpy

KEYS = [0, -1, "0", "", "a.b", "a", "__metadata__", "\0", "\ud800", "é", (1, "x"), None, 2.5, b"k"]


def fail_until_rerun(run):
    """So the second attempt starts from memory, and the third, in a new run, from storage."""
    run.barrier()
    if run.attempt < 3:
        run.give_up("as planned", restart=run.attempt == 1)


def plain_leaves(chance):
    leaves = [None, True, 0, -(2**80), 0.1, -0.0, float("nan"), float("inf"), 1 + 2j, "", '"\\\n']
    leaves += ["\ud800é", b"", b"\0\xff", bytearray(b"ab"), {1, "a"}, frozenset({(1, 2)})]
    leaves += [numpy.float32(0.1), numpy.int8(-3), numpy.bool_(True), numpy.str_("abc")]
    leaves += [numpy.datetime64("2020-01-02"), numpy.float64(2), numpy.zeros((1,) * 9)]
    dtypes = ["?", "i1", "u2", "<i8", ">i4", "f2", "f4", "f8", "c8", "c16", "S3", "m8[s]", "u1,f4"]
    for dtype in map(numpy.dtype, dtypes):
        raw = bytes(chance.randrange(2 if dtype.kind == "b" else 100) for _ in range(24 * 16))
        array = numpy.frombuffer(raw, dtype, 24).reshape(2, 3, 4)
        leaves += [array, array.T, array[:, ::-2], array[:0], array[1, 1, 1:2].reshape(())]
    return leaves


def torch_leaves(device="cpu"):
    import torch

    torch.manual_seed(0)
    leaves = [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1")]
    names = ["uint8", "int16", "int64", "uint32", "float16", "bfloat16", "float32", "float64"]
    names += ["complex64", "complex128", "float8_e4m3fn", "float8_e5m2fnuz"]
    for name in names:
        tensor = torch.randint(100, (2, 3, 4 * 16), dtype=torch.uint8).view(getattr(torch, name))
        tensor = tensor.to(device)
        leaves += [tensor, tensor.permute(2, 0, 1), tensor[:, 1:, ::2], tensor[:0], tensor[1, 1, 1]]
    real = torch.randn(2, 3, 4, 5).to(device)
    both = torch.complex(real, -real)
    leaves += [real > 0, real.contiguous(memory_format=torch.channels_last), both, both.conj()]
    leaves += [both.conj().imag, real[0, 0, :1].expand(7, 5), torch.ones((1,) * 9, device=device)]
    leaves += [torch.nn.Parameter(real + 1), (real + 2).requires_grad_()]
    leaves += [real[0, 0].relu().to_sparse(), real[0, 0].relu().to_sparse_csr()]
    return [*leaves, torch.nn.BatchNorm1d(3).to(device).state_dict()]


def random_tree(chance, leaves, depth):
    kind = chance.choice(
        [list, tuple, dict, collections.OrderedDict, collections.defaultdict, None]
    )
    if depth == 0 or kind is None:
        return chance.choice(leaves)
    items = [random_tree(chance, leaves, depth - 1) for _ in range(chance.randrange(4))]
    if kind in (list, tuple):
        return kind(items)
    pairs = zip(chance.sample(KEYS, len(items)), items, strict=True)
    return kind(list, pairs) if kind is collections.defaultdict else kind(pairs)


def tensor_bytes(tensor):
    flat = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().reshape(-1)
    copy = flat.new_empty(flat.shape).copy_(flat)
    return copy.view(sys.modules["torch"].uint8).numpy().tobytes()


def assert_same(got, wanted):
    assert type(got) is type(wanted), (got, wanted)
    if isinstance(wanted, dict):
        assert_same(list(got.items()), list(wanted.items()))
        for extra in ("_metadata", "default_factory"):
            assert getattr(got, extra, None) == getattr(wanted, extra, None)
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, numpy.ndarray | numpy.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (
            wanted.dtype,
            wanted.shape,
            wanted.tobytes(),
        )
    elif hasattr(wanted, "requires_grad"):
        for name in ("dtype", "shape", "layout", "requires_grad"):
            assert getattr(got, name) == getattr(wanted, name), (name, got, wanted)
        assert tensor_bytes(got) == tensor_bytes(wanted), (got, wanted)
    else:
        assert repr(got) == repr(wanted) or (isinstance(wanted, set) and got == wanted)
