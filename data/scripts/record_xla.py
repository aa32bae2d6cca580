"""Records the JAX and TensorFlow profiles in data/ on the CPU. Give one name: jax, tensorflow or tensorflow-session.

Each takes a process of its own, because JAX and TensorFlow bring one profiler each, and sessions need eager mode off.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from scrub import HOST, checked, fresh_folder

STEPS = 4
BATCH, WIDTH, CLASSES = 128, 512, 10


def save_xspace(log_dir: str, name: str) -> None:
    """Copies the one XSpace under `log_dir`, with its host and that folder renamed."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    (recorded,) = Path(log_dir).rglob("*.xplane.pb")
    space = xplane_pb2.XSpace.FromString(recorded.read_bytes())
    space.hostnames[:] = [HOST]
    # The folder is inside a serialized message, so its length must stay.
    content = space.SerializeToString().replace(log_dir.encode(), b"logs".ljust(len(log_dir.encode()), b"_"))
    (fresh_folder(name) / f"{HOST}.xplane.pb").write_bytes(checked(content))


def record_jax() -> None:
    import jax
    import jax.numpy as jnp

    # The compiled program keeps each op's source file. This leaves the file's name without its folder.
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")

    def loss(weights: Any, inputs: Any, labels: Any) -> Any:
        scores = jax.nn.gelu(inputs @ weights[0]) @ weights[1]
        return -jnp.mean(jax.nn.log_softmax(scores) * labels)

    def train_step(weights: Any, inputs: Any, labels: Any) -> Any:
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, inputs, labels))

    key, compiled = jax.random.key(0), jax.jit(train_step)
    weights = [0.05 * jax.random.normal(key, shape) for shape in [(WIDTH, WIDTH), (WIDTH, CLASSES)]]
    batch = jax.random.normal(key, (BATCH, WIDTH)), jax.nn.one_hot(jnp.arange(BATCH) % CLASSES, CLASSES)
    # A profile holds every live program, so those that made the inputs go first.
    jax.clear_caches()
    jax.block_until_ready(compiled(weights, *batch))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as log_dir:
        with jax.profiler.trace(log_dir, profiler_options=options):
            for step in range(STEPS):
                with jax.profiler.StepTraceAnnotation("train", step_num=step):
                    weights = jax.block_until_ready(compiled(weights, *batch))
        save_xspace(log_dir, "jax")


def tensorflow_loss(tf: Any, weights: Any, inputs: Any, labels: Any) -> Any:
    scores = tf.nn.relu(inputs @ weights[0]) @ weights[1]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=scores))


def tensorflow_problem(tf: Any) -> tuple[Any, Any, Any]:
    weights = [tf.Variable(tf.random.normal(shape, stddev=0.05)) for shape in [(WIDTH, WIDTH), (WIDTH, CLASSES)]]
    return weights, tf.random.normal((BATCH, WIDTH)), tf.range(BATCH) % CLASSES


def record_tensorflow() -> None:
    import tensorflow as tf

    weights, inputs, labels = tensorflow_problem(tf)

    def train_step(inputs: Any, labels: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tensorflow_loss(tf, weights, inputs, labels)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.01 * gradient)

    compiled = tf.function(train_step)
    batches = iter(tf.data.Dataset.from_tensors((inputs, labels)).repeat())
    for _ in range(3):
        compiled(*next(batches))
    with tempfile.TemporaryDirectory() as log_dir:
        with tf.profiler.experimental.Profile(log_dir):
            for step in range(STEPS):
                with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
                    compiled(*next(batches))
        save_xspace(log_dir, "tensorflow")


def record_tensorflow_session() -> None:
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    train = tf.train.GradientDescentOptimizer(0.01).minimize(tensorflow_loss(tf, *tensorflow_problem(tf)))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            metadata = tf.RunMetadata()
            session.run(train, options=tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), run_metadata=metadata)
    path = fresh_folder("tensorflow-session") / "step2.run_metadata.pb"
    path.write_bytes(checked(metadata.SerializeToString()))


RECORDINGS = {"jax": record_jax, "tensorflow": record_tensorflow, "tensorflow-session": record_tensorflow_session}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in RECORDINGS:
        sys.exit(__doc__)
    RECORDINGS[sys.argv[1]]()
