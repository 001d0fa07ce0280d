"""Each collective of the backend, against what every rank can work out alone."""

import functools
import gc
import operator
import threading
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import shardcoll

pytestmark = pytest.mark.ranks(3, full=(1, 2, "2x2"))

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
SMALL_FLOATS = [
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
COMPLEX = [torch.complex64, torch.complex128]
OPAQUE = [torch.float8_e8m0fnu, torch.float4_e2m1fn_x2, torch.bits16]
EVERY_DTYPE = [*FLOATS, *SMALL_FLOATS, *INTEGERS, *COMPLEX, *OPAQUE, torch.bool]


@pytest.fixture
def rank():
    return dist.get_rank()


@pytest.fixture
def size():
    return dist.get_world_size()


@pytest.fixture(params=["blocking", "async"])
def call(request):
    def call(function, *arguments, **keywords):
        work = function(*arguments, **keywords, async_op=request.param == "async")
        assert (work is not None) == (request.param == "async")
        assert work is None or work.wait()

    return call


def values(seed, *shape, dtype=torch.float32, below=100):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(below, shape, generator=generator).to(dtype)


def noise(seed, count, dtype):
    """Any bits that the dtype may have."""
    below = 2 if dtype == torch.bool else 256
    return values(seed, count * dtype.itemsize, dtype=torch.uint8, below=below).view(dtype)


def raw(*tensors):
    return torch.cat([tensor.view(torch.uint8) for tensor in tensors]).tolist()


def strided(tensor):
    """The same values, with gaps between them, which hold -1."""
    wide = torch.full((*tensor.shape, 2), -1, dtype=tensor.dtype)
    wide[..., 0] = tensor
    return wide[..., 0]


@pytest.fixture(params=["dense", "strided"])
def laid(request):
    return torch.clone if request.param == "dense" else strided


def equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


# ---- Each call, in each layout ----


@pytest.mark.parametrize("rows", [0, 5, 40000])
def test_calls_on_whole_tensors(rank, size, call, laid, rows):
    wholes = [values(r, size * rows, 3) for r in range(size)]
    block = slice(rank * rows, (rank + 1) * rows)
    gathered, reduced = laid(torch.zeros(size * rows, 3)), laid(torch.zeros(rows, 3))
    call(dist.all_gather_single, gathered, laid(wholes[rank][:rows]))
    equal(gathered, torch.cat([whole[:rows] for whole in wholes]))
    call(dist.reduce_scatter_single, reduced, laid(wholes[rank]))
    equal(reduced, sum(wholes)[block])
    call(dist.all_reduce, tensor := laid(wholes[rank]))
    equal(tensor, sum(wholes))
    call(dist.broadcast, tensor := laid(wholes[rank]), size - 1)
    equal(tensor, wholes[-1])
    call(dist.reduce, tensor := laid(wholes[rank]), size - 1)
    equal(tensor, sum(wholes) if rank == size - 1 else wholes[rank])
    call(dist.all_to_all_single, gathered, laid(wholes[rank]))
    equal(gathered, torch.cat([whole[block] for whole in wholes]))


@pytest.mark.parametrize("is_even", [True, False])
def test_calls_on_lists(rank, size, call, laid, is_even):
    counts = [4 if is_even else 3 * r for r in range(size)]
    blocks = [[values(a * size + b, counts[b]) for b in range(size)] for a in range(size)]
    outputs = [laid(torch.zeros(count)) for count in counts]
    call(dist.all_gather, outputs, laid(blocks[0][rank]))
    equal(outputs, blocks[0])
    call(dist.reduce_scatter, own := laid(torch.zeros(counts[rank])), [*map(laid, blocks[rank])])
    equal(own, sum(row[rank] for row in blocks))
    outputs = [laid(torch.zeros(counts[rank])) for _ in range(size)]
    call(dist.all_to_all, outputs, [*map(laid, blocks[rank])])
    equal(outputs, [row[rank] for row in blocks])


def test_gather_and_scatter(rank, size, call, laid):
    root = size - 1
    blocks = [values(r, 2, 3) for r in range(size)]
    outputs = [laid(torch.zeros(2, 3)) for _ in range(size)] if rank == root else None
    call(dist.gather, laid(blocks[rank]), outputs, root)
    equal(outputs, blocks if rank == root else None)
    call(dist.scatter, own := laid(torch.zeros(2, 3)), outputs, root)
    equal(own, blocks[rank])
    if torch.__version__ >= "2.16":  # earlier ones do not pass it on to Python
        call(dist.gather_single, own, whole := laid(torch.zeros(2 * size, 3)), root)
        equal(whole, torch.cat(blocks) * (rank == root))


def test_all_to_all_where_only_one_rank_has_even_rows(rank, size, call):
    rows = [[2 if 0 in (a, b) else (a + 2 * b) % 4 for b in range(size)] for a in range(size)]
    blocks = [[values(a * size + b, rows[a][b], 3) for b in range(size)] for a in range(size)]
    expected = torch.cat([row[rank] for row in blocks])
    splits = ([row[rank] for row in rows], rows[rank]) if rank > 0 else ()
    output = torch.zeros_like(expected)
    call(dist.all_to_all_single, output, torch.cat(blocks[rank]), *splits)
    equal(output, expected)


@pytest.mark.parametrize("shift", ["own block", "straddling"])
def test_input_and_output_may_share_memory(rank, size, call, shift):
    start = 4 * rank if shift == "own block" else 1
    memory = values(rank, 4 * size + 1)
    call(dist.all_gather_single, memory[:-1], memory[start : start + 4])
    starts = [4 * r if shift == "own block" else 1 for r in range(size)]
    equal(
        memory[:-1], torch.cat([values(r, 4 * size + 1)[s : s + 4] for r, s in enumerate(starts)])
    )
    memory = values(rank, 4 * size + 1)
    call(dist.reduce_scatter_single, memory[start : start + 4], memory[:-1])
    equal(
        memory[start : start + 4], sum(values(r, 4 * size + 1) for r in range(size))[4 * rank :][:4]
    )
    memory = values(rank, size)
    call(dist.all_to_all_single, memory, memory)
    equal(memory, torch.stack([values(r, size)[rank] for r in range(size)]))


def test_ranks_may_lay_the_same_shape_out_differently(rank, size):
    tensor = values(rank, 2, 3, 4, 5)
    tensor = tensor.to(memory_format=torch.channels_last) if rank == 0 else tensor
    dist.all_reduce(tensor)
    equal(tensor, sum(values(r, 2, 3, 4, 5) for r in range(size)))


def test_conjugates_parameters_and_inference_tensors(rank, size, call):
    total = sum(values(r, 6) for r in range(size))
    own = torch.zeros(1, dtype=torch.complex64)
    call(dist.reduce_scatter_single, own, torch.full((size,), 1 + 2j).conj())
    equal(own, torch.tensor([size * (1 - 2j)]))
    call(dist.all_reduce, weight := torch.nn.Parameter(strided(values(rank, 6))))
    equal(weight.detach(), total)
    with torch.inference_mode():
        frozen = strided(values(rank, 6))
    call(dist.all_reduce, frozen)
    equal(frozen, total)


# ---- Dtypes and operators ----


def test_every_dtype_moves_bit_for_bit(rank, size):
    for dtype in EVERY_DTYPE:
        blocks = [noise(r, 8, dtype) for r in range(size)]
        whole = noise(99, 8 * size, dtype)
        dist.all_gather_single(whole, blocks[rank])
        assert raw(whole) == raw(*blocks), dtype
        outputs = [noise(99, 8, dtype) for _ in range(size)]
        dist.all_gather(outputs, blocks[rank])
        assert raw(*outputs) == raw(*blocks), dtype


def check_reduction(rank, dtype, op, inputs, expected):
    """With lists of Python's numbers."""
    size = len(inputs)
    whole, own = torch.tensor(inputs[rank], dtype=dtype), torch.zeros(2, dtype=dtype)
    dist.reduce_scatter_single(own, whole, op)
    assert own.tolist() == expected[2 * rank : 2 * rank + 2], (dtype, op)
    dist.reduce(copy := whole.clone(), size - 1, op)
    assert copy.tolist() == (expected if rank == size - 1 else inputs[rank]), (dtype, op)
    dist.all_reduce(whole, op)
    assert whole.tolist() == expected, (dtype, op)


def fold(function, inputs):
    return [functools.reduce(function, column) for column in zip(*inputs, strict=True)]


ARITHMETIC = {
    ReduceOp.SUM: operator.add,
    ReduceOp.PRODUCT: operator.mul,
    ReduceOp.MIN: min,
    ReduceOp.MAX: max,
}
BITWISE = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}


def test_integers_of_the_whole_range_reduce_with_every_operator(rank, size):
    for dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        inputs = [noise(r, 2 * size, dtype).tolist() for r in range(size)]
        for op, function in (ARITHMETIC | BITWISE).items():
            exact = fold(function, inputs)
            wrapped = [(value - limits.min) % 2**limits.bits + limits.min for value in exact]
            check_reduction(rank, dtype, op, inputs, wrapped)


def test_floats_reduce_with_one_rounding(rank, size):
    inputs = [(values(r, 2 * size, below=4) - 1.5).tolist() for r in range(size)]
    for dtype in FLOATS + SMALL_FLOATS:
        exact = {op: fold(function, inputs) for op, function in ARITHMETIC.items()}
        exact[ReduceOp.AVG] = [total / size for total in exact[ReduceOp.SUM]]
        for op, result in exact.items():
            rounded = torch.tensor(result, dtype=torch.float64).to(dtype).tolist()
            check_reduction(rank, dtype, op, inputs, rounded)


def test_bools_reduce_as_logic(rank, size):
    inputs = [[False, True, *noise(r, 2 * size - 2, torch.bool).tolist()] for r in range(size)]
    logic = {ReduceOp.SUM: operator.or_, ReduceOp.PRODUCT: operator.and_}
    for op, function in (ARITHMETIC | BITWISE | logic).items():
        check_reduction(rank, torch.bool, op, inputs, fold(function, inputs))


def test_complex_numbers_add(rank, size):
    inputs = [[complex(r, i) for i in range(2 * size)] for r in range(size)]
    for dtype in COMPLEX:
        check_reduction(rank, dtype, ReduceOp.SUM, inputs, fold(operator.add, inputs))


def test_each_rank_premultiplies_by_its_own_factor(rank, size):
    inputs = [values(r, 2 * size).tolist() for r in range(size)]
    expected = fold(operator.add, [[r / 2 * x for x in row] for r, row in enumerate(inputs)])
    for factor in rank / 2, torch.tensor([rank / 2]):
        check_reduction(rank, torch.float32, ReduceOp.PREMUL_SUM(factor), inputs, expected)


def test_sparse_tensors_add(rank, size, call):
    dense = [values(r, 6, 2) * (torch.arange(6) < 2 * r)[:, None] for r in range(size)]
    call(dist.all_reduce, tensor := dense[rank].to_sparse(1))
    equal(tensor.to_dense(), sum(dense))


def test_a_refused_call_says_why_and_leaves_the_group_usable(size):
    x = torch.ones(2)
    unsupported, argument = shardcoll.UnsupportedError, shardcoll.ArgumentError
    for error, text, function, *arguments in [
        (unsupported, "float32 with ReduceOp.BAND", dist.all_reduce, x, ReduceOp.BAND),
        (unsupported, "bool with ReduceOp.AVG", dist.all_reduce, x.bool(), ReduceOp.AVG),
        (
            unsupported,
            "int32 with ReduceOp.PREMUL",
            dist.all_reduce,
            x.int(),
            ReduceOp.PREMUL_SUM(2.0),
        ),
        (unsupported, "one tensor from each process", dist.group.WORLD.allreduce, [x, x]),
        (argument, "has 1 elements, but must have 2", dist.all_gather_single, x[:1], x),
        (argument, f"{size + 1} tensors for {size} ranks", dist.all_gather, [x] * (size + 1), x),
        (argument, "rows", dist.all_to_all_single, x, x, [5] * size, [5] * size),
        (argument, f"root is {size}", dist.group.WORLD.broadcast, x, size),
    ]:
        with pytest.raises(error, match=text):
            function(*arguments)
    with pytest.raises(RuntimeError, match="(?i)float64|double"):
        dist.all_gather_single(torch.ones(2 * size).double(), x)
    dist.all_reduce(x)
    equal(x, torch.full((2,), float(size)))


# ---- What PyTorch builds on them ----


def test_objects(rank, size):
    dist.all_gather_object(everyones := [None] * size, {"rank": "x" * rank})
    assert everyones == [{"rank": "x" * r} for r in range(size)]
    dist.broadcast_object_list(objects := [rank, str(rank)], size - 1)
    assert objects == [size - 1, str(size - 1)]
    dist.gather_object([rank] * rank, gathered := [None] * size if rank == 0 else None)
    dist.scatter_object_list(own := [None], gathered)
    assert own == [[rank] * rank]
    if rank == 1:
        dist.send_object_list(["hello"], 0)
    elif rank == 0 and size > 1:
        dist.recv_object_list(own, 1)
        assert own == ["hello"]


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_coalescing(rank, size, device):
    def coalesced(function, *columns):
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for arguments in zip(*columns, strict=True):
                function(*arguments)
        manager.wait()

    parts = [values(rank, n) for n in (1, 50000)]
    wholes = [strided(torch.zeros(n * size)) for n in (1, 50000)]
    expected = [torch.cat([values(r, n) for r in range(size)]) for n in (1, 50000)]
    coalesced(dist.all_gather_single, wholes, parts)
    equal(wholes, expected)
    coalesced(dist.all_reduce, wholes)
    coalesced(dist.reduce_scatter_single, parts, wholes)
    equal(parts, [size * size * values(rank, n) for n in (1, 50000)])


def test_functional_collectives(rank, size):
    world = dist.group.WORLD
    inputs = [values(r, size, 2) for r in range(size)]
    own = inputs[rank]
    equal(functional.all_reduce(own, "max", world) + 0, torch.stack(inputs).amax(0))
    equal(functional.all_gather_single(own, 0, world) + 0, torch.cat(inputs))
    equal(functional.reduce_scatter_single(own, "sum", 0, world) + 0, sum(inputs)[rank, None])
    equal(functional.all_to_all_single(own, None, None, world) + 0, torch.stack(inputs)[:, rank])
    equal(functional.broadcast(own, 0, world) + 0, inputs[0])
    equal(
        [t + 0 for t in functional.all_reduce_coalesced([own, -own], "sum", world)][1], -sum(inputs)
    )


def test_the_profiler_shows_calls():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(torch.ones(3))
    assert "c10d::allreduce_" in [event.name for event in profile.events()]


def test_a_compiled_function_does_not_compile_the_backend(rank, size):
    graphs = []

    def compiler(graph, inputs):
        graphs.append(graph.print_readable(print_output=False))
        return graph

    @torch.compile(backend=compiler)
    def step(tensor):
        dist.all_reduce(tensor, async_op=True).wait()
        return tensor + 1

    equal(step(strided(torch.ones(3))), torch.full((3,), size + 1.0))
    assert graphs and not any("copy_" in graph or "empty" in graph for graph in graphs)


# ---- Sends and receives ----


def test_a_ring_of_sends_with_tags_out_of_order(rank, size, laid):
    if size == 1:
        pytest.skip("there is nobody to send to")
    after, before = (rank + 1) % size, (rank - 1) % size
    sent = [laid(values(rank, 100000)), values(rank, 3, dtype=torch.int16)]
    got = [laid(torch.zeros(100000)), torch.zeros(3, dtype=torch.int16)]
    operations = [dist.P2POp(dist.isend, sent[tag], after, tag=tag) for tag in (0, 1)]
    operations += [dist.P2POp(dist.irecv, got[tag], before, tag=tag) for tag in (1, 0)]
    works = dist.batch_isend_irecv(operations)
    works[2].get_future().wait()
    assert all(work.wait() for work in works)
    equal(got, [values(before, 100000), values(before, 3, dtype=torch.int16)])


def test_a_receive_from_any_rank_works_where_there_is_only_one(rank, size):
    if size < 3:
        pytest.skip("it needs three ranks")
    with pytest.raises(shardcoll.UnsupportedError, match="name the source"):
        dist.recv(torch.zeros(1))
    pair = dist.new_group([0, 2])
    if rank == 2:
        dist.send(torch.tensor(7), 0, pair)
    elif rank == 0:
        assert dist.recv(number := torch.tensor(0), group=pair) == 2
        assert number == 7
    dist.destroy_process_group(pair)


# ---- Works ----


@pytest.fixture
def hold(rank, size):
    """hold() keeps the last rank back until all others have called it."""
    if size == 1:
        pytest.skip("there is nobody to wait for")
    side = dist.new_group()
    yield lambda: dist.barrier(side)
    dist.destroy_process_group(side)


def test_a_work_can_be_polled_and_waited_for_in_parts(rank, size, hold):
    if rank == size - 1:
        hold()
    work = dist.all_reduce(tensor := strided(torch.ones(2)), async_op=True)
    if rank < size - 1:
        assert not work.is_completed()
        with pytest.raises(shardcoll.StallError, match="within 0.02 s"):
            work.wait(timedelta(seconds=0.02))
        hold()
    while not work.is_completed():
        pass
    equal([tensor, *work.result()], [torch.full((2,), float(size))] * 2)


def test_a_future_completes_while_nobody_waits_and_its_callback_may_wait(rank, size, hold):
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    if rank == size - 1:
        hold()
    future = dist.all_reduce(torch.ones(2), async_op=True).get_future().then(again)
    is_done = threading.Event()
    future.add_done_callback(lambda _: is_done.set())
    if rank < size - 1:
        hold()
    assert is_done.wait(60)
    equal(future.value(), torch.full((2,), float(size * size)))


def test_memory_lasts_until_a_dropped_work_ends_and_no_longer(rank, size, hold):
    if rank == size - 1:
        hold()
    own, whole = values(rank, 100000), strided(torch.zeros(100000 * size))
    memory = weakref.ref(own.untyped_storage())
    dist.all_gather_single(whole, own, async_op=True)
    own.set_()
    gc.collect()
    if rank < size - 1:
        assert memory() is not None
        hold()
    dist.barrier()
    assert memory() is None
    equal(whole, torch.cat([values(r, 100000) for r in range(size)]))


def test_threads_use_groups_of_their_own_at_once(rank, size):
    groups = [dist.new_group() for _ in range(3)]
    totals = [[] for _ in groups]

    def work(index):
        for turn in range(50):
            dist.all_reduce(tensor := torch.tensor(index * turn), group=groups[index])
            totals[index].append(tensor.item())

    threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
    for thread in threads[:: 1 if rank == 0 else -1]:
        thread.start()
    for thread, group in zip(threads, groups, strict=True):
        thread.join()
        dist.destroy_process_group(group)
    assert totals == [[index * turn * size for turn in range(50)] for index in range(3)]


# ---- Groups ----


def test_subgroups_of_any_members(rank, size):
    for members in [0], [size - 1], list(range(size))[::-2]:
        group = dist.new_group(members)
        if rank in members:
            dist.all_gather_object(seen := [None] * len(members), rank, group)
            assert seen == sorted(members)
            dist.destroy_process_group(group)
            with pytest.raises(shardcoll.StateError, match="has been destroyed"):
                group.allreduce([torch.ones(1)])


@pytest.mark.parametrize("pairs", ["cpu:shardcoll,cuda:gloo", "cpu:gloo,cuda:shardcoll"])
def test_it_shares_a_group_with_another_backend(size, pairs):
    group = dist.new_group(backend=pairs)
    names = {kind: group._get_backend(torch.device(kind)).name() for kind in ("cpu", "cuda")}
    assert ",".join(f"{kind}:{name}" for kind, name in names.items()) == pairs
    dist.all_reduce(tensor := torch.ones(1), group=group)
    assert tensor.item() == size
    dist.destroy_process_group(group)


def test_it_claims_none_of_pytorchs_optional_features():
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    features = {
        name: feature.fget(backend)  # through C++, as PyTorch asks
        for name, feature in vars(torch._C._distributed_c10d.Backend).items()
        if isinstance(feature, property) and "supports_" in name
    }
    assert features and not any(features.values()), features


def test_a_group_of_any_backend_has_one_communicator(rank, size):
    from shardcoll.torch._bootstrap import communicator_of

    assert communicator_of(None) is dist.group.WORLD._get_backend(torch.device("cpu")).comm
    gloo = dist.new_group(backend="gloo")
    made = communicator_of(gloo)
    assert (made.rank, made.size) == (rank, size)
    assert made is communicator_of(gloo) is not communicator_of(None)
    made.destroy()


def test_barriers():
    dist.barrier(async_op=True).wait()
    dist.barrier(timeout=timedelta(seconds=60))
    dist.monitored_barrier()


def test_forked_loaders_leave_the_group_alone_and_may_not_use_it(size):
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            with pytest.raises(shardcoll.StateError, match="forked child"):
                dist.all_reduce(torch.ones(1))
            return index

    loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork")
    for index, batch in enumerate(loader):
        dist.all_reduce(batch)
        assert batch.item() == index * size


def test_cuda_tensors_pass_their_devices_current_stream(monkeypatch):
    """With stand-ins for the tensor, for PyTorch's streams, and for the library."""
    from types import SimpleNamespace

    from shardcoll.torch import _call

    class OnGpu(torch.Tensor):
        device = torch.device("cuda:3")

    def all_reduce(*arguments):
        streams.append(arguments[-1]._obj.stream)
        return 0

    streams = []
    current = {OnGpu.device: SimpleNamespace(cuda_stream=0x1230)}
    monkeypatch.setattr(torch.cuda, "current_stream", current.__getitem__)
    monkeypatch.setattr(_call, "_function", lambda name, is_async: all_reduce)
    options = dist.AllreduceOptions()
    options.asyncOp = False
    for handle in 0x1230, 0x4560:
        current[OnGpu.device].cuda_stream = handle
        backend = dist.group.WORLD._get_backend(torch.device("cuda"))
        backend.allreduce([torch.ones(2).as_subclass(OnGpu)], options)
    assert streams == [0x1230, 0x4560]
