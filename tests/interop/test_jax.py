import json
import socket

from helpers import finish, start

import pixfeed as pf


def test_shardings_across_two_real_hosts():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    code = """
        import json, jax
        jax.config.update("jax_cpu_collectives_implementation", None)
        jax.distributed.initialize(
            sys.argv[1], 2, int(sys.argv[2]), cluster_detection_method="deactivate",
            coordinator_bind_address=sys.argv[1], initialization_timeout=120,
        )
        ds = pf.from_arrays(image=np.zeros((11, 2, 2, 1), "f4"), label=np.arange(11))
        mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("hosts", "local"))

        def first(axis, **options):
            sharding = jax.NamedSharding(mesh, jax.P(axis, None, None, None))
            try:
                loader = pf.Loader(ds, 4, framework="jax", device=sharding, **options)
            except pf.ConfigError as error:
                return str(error).split(". ")[-1]
            labels = loader.peek()["label"]
            held = {int(k) for shard in labels.addressable_shards for k in shard.data}
            return [labels.shape[0], sorted(held)]

        print(json.dumps([
            first("hosts", remainder="pad"),
            first("local", remainder="pad", distributed=True),
            first("hosts"),
            first("local", rank=0, world_size=2),
        ]))
    """
    hosts = [start(code, address, host, JAX_NUM_CPU_DEVICES="2") for host in (0, 1)]
    refusals = ["Use remainder='pad' or 'drop'.", "Leave out rank, world_size and distributed."]
    assert [json.loads(finish(host)) for host in hosts] == [
        [[8, rows], [4, [0, 1, 2, 3]], *refusals] for rows in ([0, 1, 2, 3], [4, 5, 6, 7])
    ]


def test_the_callers_default_device_holds_on_any_threads(ds):
    import jax

    with jax.default_device(second := jax.devices()[1]):
        for threads in (0, 2):
            batch = next(iter(pf.Loader(ds, 8, framework="jax", threads=threads)))
            assert batch["image"].devices() == {second}
