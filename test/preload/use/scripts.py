"""Scripts of mpi4py. The argument names one, and rank 0 prints "right" once all have passed it."""

import sys
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
following, previous = (rank + 1) % ranks, (rank - 1) % ranks
COUNT = 1 << 14


def buffers():
    own = array("d", (i + rank for i in range(COUNT * ranks)))
    sums = array("d", (i * ranks + sum(range(ranks)) for i in range(COUNT * ranks)))
    block = array("d", [0]) * COUNT
    world.Reduce_scatter_block(own, block)
    assert block == sums[rank * COUNT : (rank + 1) * COUNT]

    whole = array("d", [0]) * (COUNT * ranks)
    world.Allgather(block, whole)
    assert whole == sums

    world.Allreduce(MPI.IN_PLACE, own, op=MPI.MAX)
    assert own == array("d", (i + ranks - 1 for i in range(COUNT * ranks)))

    counts = [COUNT * other for other in range(ranks)]
    gathered = array("i", [-1]) * sum(counts)
    world.Allgatherv([array("i", [rank]) * counts[rank], MPI.INT], [gathered, counts, MPI.INT])
    assert list(gathered) == [other for other in range(ranks) for _ in range(counts[other])]

    sent = array("d", [rank]) * COUNT
    MPI.Request.Waitall([world.Irecv(block, previous), world.Isend(sent, following)])
    assert block == array("d", [previous]) * COUNT


def pickles():
    def of(other):
        return {"rank": other, "text": str(other) * COUNT * 4 * other}

    everyone = [of(other) for other in range(ranks)]
    assert world.allgather(of(rank)) == everyone
    assert world.bcast(of(rank), root=ranks - 1) == of(ranks - 1)
    assert world.gather(of(rank), root=1) == (everyone if rank == 1 else None)
    assert world.scatter(everyone if rank == 0 else None) == of(rank)
    assert world.alltoall(everyone) == [of(rank)] * ranks
    assert world.allreduce([rank]) == list(range(ranks))
    assert world.scan(rank) == sum(range(rank + 1))
    assert world.sendrecv(of(rank), following, source=previous) == of(previous)

    request = world.isend(of(rank), following, tag=3)
    assert world.recv(source=MPI.ANY_SOURCE, tag=3) == of(previous)
    request.wait()

    half = world.Split(rank % 2, -rank)
    assert half.allreduce([rank]) == list(range(rank % 2, ranks, 2))[::-1]
    half.Free()


def deadlock():
    """Ranks 0 and 1 each receive before they send."""
    if rank < 2:
        world.send(world.recv(source=1 - rank), 1 - rank)


{"buffers": buffers, "pickles": pickles, "deadlock": deadlock}[sys.argv[1]]()
world.Barrier()
if rank == 0:
    print("right")
