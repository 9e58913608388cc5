"""What sharing files between pods adds to a barrier, and how fast a checkpoint spreads."""

import contextlib
import statistics

from support.driver import Driver

from benchmarks.timing import compared, interleaved, row, spread

_JOIN = """import os, socket, time, torch, torch.distributed as dist, k8strain
dist.init_process_group("gloo")
out, rank = k8strain.output_dir, k8strain.rank
"""
_BARRIERS = """for number in range(10_000 * (rank == 0 and not os.listdir(out))):
    (out / f"{number}").touch()
dist.barrier()
seconds = []
for _ in range(1000):
    began = time.perf_counter()
    dist.barrier()
    seconds.append(time.perf_counter() - began)
"""
# The baseline's barriers are asynchronous ones, which share nothing.
_COPIES = """addresses = [None] * 5
listener = socket.create_server(("", 0))
dist.all_gather_object(addresses, (os.environ["_K8STRAIN_ADDRESS"], listener.getsockname()[1]))
data = os.urandom(1_000_000)

def measure(folder, copy):
    path = f"{folder}/model.pt"
    if rank == 0:
        with open(path, "wb") as file:
            file.writelines([data] * 500)
    dist.barrier(async_op=True).wait()
    began = time.perf_counter()
    copy(path)
    dist.barrier(async_op=True).wait()
    seconds = time.perf_counter() - began
    assert os.path.getsize(path) == 500_000_000
    os.unlink(path)
    dist.barrier()
    return seconds

def in_turn(path):
    for address in addresses[1:] if rank == 0 else ():
        with socket.create_connection(address) as connection, open(path, "rb") as file:
            connection.sendfile(file)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    if rank:
        buffer = memoryview(bytearray(1 << 20))
        with listener.accept()[0] as connection, open(path, "wb") as file:
            while count := connection.recv_into(buffer):
                file.write(buffer[:count])

os.makedirs(unshared := out.parent / "unshared")
"""


def sharing(setting):
    header = setting.header("kubernetes") + "%framework=pytorch\n"
    with contextlib.closing(Driver()) as ours, contextlib.closing(Driver()) as baseline:
        ours.run(f"{header}%worker=2\n{_JOIN}")
        baseline.run(f"{header}%worker=2;%share=0\n{_JOIN}")

        def barrier(driver):
            driver.run(_BARRIERS)
            return statistics.median(driver.take("seconds"))

        shared, plain = interleaved(setting.rounds, lambda: barrier(ours), lambda: barrier(baseline))
        extra = f"{1000 * (statistics.median(shared) - statistics.median(plain)):.2f} ms more"
        yield row(
            "A barrier on two pods, with 10,000 unchanged files", spread(shared), "`%share=0`", spread(plain), extra
        )
    with contextlib.closing(Driver()) as driver:
        driver.run(f"{header}%worker=5\n{_JOIN}{_COPIES}")

        def copy(arguments):
            """The best of three: a virtual machine gives freed memory back, and taking it again triples either time."""
            driver.run(f"seconds = min(measure({arguments}) for _ in range(3))")
            return driver.take("seconds")

        times = interleaved(
            setting.rounds, lambda: copy("out, lambda _: dist.barrier()"), lambda: copy("unshared, in_turn")
        )
        yield compared("A 500 MB checkpoint to four pods", times[0], "A plain TCP copy to each in turn", times[1])
