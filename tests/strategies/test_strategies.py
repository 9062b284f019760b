import math

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import given, settings
from hypothesis import strategies as st

from fedweave.flower.in_process import InProcessGrid
from fedweave_core.modality_sets import edit_distance, nearest_model
from strategies import MSA, FedMAC
from strategies.autofed import most_alike
from strategies.fedcor import choose_clients
from strategies.fedmac import Rule, advance, equalise
from strategies.msa import msa_weights, split_models
from strategies.totals import Total, mean_step


def record(*values):
    return ArrayRecord({"w": Array(np.array(values, np.float32))})


def fleet(*clients):
    """A plain Flower app. Each client maps its starting arrays to (arrays, sample count)."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        arrays, samples = clients[context.node_config["index"]](message.content["arrays"])
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": samples})})
        return Message(content, reply_to=message)

    return InProcessGrid(app, [{"index": index} for index in range(len(clients))])


def one_round(strategy, grid, arrays, number=1):
    messages = strategy.configure_train(number, arrays, ConfigRecord(), grid)
    return strategy.aggregate_train(number, grid.send_and_receive(messages))[0]


def test_an_equalised_step_is_the_same_size_for_large_and_small_pulls():
    step, squares = equalise(np.array([2.0, -0.1, 0.0]), np.zeros(3), 1, size=1.01)
    assert step == pytest.approx([2 / 2.001, -0.1 / 0.101, 0])
    assert squares == pytest.approx([0.4, 0.001, 0])
    # A pull that has faded counts for less: its mean square is (0.36 + 0.1) / 0.19.
    step, _ = equalise(np.array([1.0, 0, 0]), squares, 2, size=1.02)
    assert step[0] == pytest.approx(1 / (math.sqrt(0.46 / 0.19) + 0.001))


def test_agreement_damps_only_the_coordinates_that_clients_disagree_on():
    updates = [np.array([2.0, 4.0, 2.0]), np.array([4.0, 0.0, 0.5])]
    totals = [Total(slice(0, 3), update, None, {}) for update in updates]
    # Changes (1, 3), (3, -1), (1, -0.5): agreements 1, 1/2 and 1/3, the last raised to the floor.
    assert mean_step(np.ones(3), totals, [1, 1], floor=0.4) == pytest.approx([2.0, 0.5, 0.1])
    assert mean_step(np.ones(3), totals, [1, 1], floor=1) == pytest.approx([2, 1, 0.25])


def test_within_a_total_the_variance_tells_the_agreement():
    total = Total(slice(0, 2), np.array([3.0, 3.0]), np.array([0, 8 * np.pi]), {})
    assert mean_step(np.zeros(2), [total], [1], floor=0) == pytest.approx([3, 3 * 3 / 5])


def test_history_adds_the_mean_of_the_last_rounds():
    rule = Rule(server_learning_rate=2, history_weight=0.5, history_rounds=2, agreement_floor=1)
    model, history = advance(
        np.array([10.0]), np.array([1.0]), [np.array([4.0]), np.array([8.0])], rule
    )
    assert model == [10 + 2 * 1 + 0.5 * 6]
    assert history == [[1.0], [4.0]]


def test_fedmac_runs_in_a_plain_flower_app_and_drops_bad_replies():
    grid = fleet(
        lambda _: (record(1, 1), 5),
        lambda _: (record(3, 3), 500),
        lambda _: (record(np.nan, 1), 5),
        lambda _: (record(1, 1, 1), 5),
        lambda _: (record(9, 9), 0),
        lambda _: (record(9, 9), -1),
    )
    strategy = FedMAC(history_rounds=0, fraction_evaluate=0)
    assert strategy.start(grid, record(0, 0), num_rounds=1).arrays["w"].numpy().tolist() == [2, 2]


def test_batch_norm_buffers_survive_momentum():
    def client(_):
        layer = torch.nn.BatchNorm1d(2)
        layer.running_var.fill_(0.01)
        layer.num_batches_tracked.fill_(7)
        return ArrayRecord(layer.state_dict()), 1

    strategy, grid = FedMAC(server_learning_rate=2, history_weight=1), fleet(client, client)
    arrays = ArrayRecord(torch.nn.BatchNorm1d(2).state_dict())
    for number in (1, 2, 3):
        arrays = one_round(strategy, grid, arrays, number)
        assert arrays["running_var"].numpy() == pytest.approx([0.01, 0.01])
    counter = arrays["num_batches_tracked"].numpy()
    assert (counter.shape, counter.dtype, counter) == ((), np.int64, 7)


def test_a_modality_is_averaged_over_its_owners_only():
    sets = {2: {"a"}, 3: {"b"}}
    layout = {"a": slice(0, 1), "b": slice(1, 2), "c": slice(2, 3)}
    strategy = FedMAC(layout=layout, modalities_of=sets.get, agreement_floor=1)
    grid = fleet(lambda _: (record(4, 0, 9, 2), 1), lambda _: (record(0, 6, 9, 4), 1))
    assert one_round(strategy, grid, record(0, 0, 0, 0))["w"].numpy().tolist() == [4, 6, 0, 3]


@pytest.mark.parametrize(
    ("first", "second", "distance"),
    [
        ("rgb", "rgb", 0),
        ("rgb", "rgbd", 1),
        ("acc rgb", "rgb", 1),
        ("acc depth rgb", "acc", 2),
        ("acc depth", "rgb", 2),
        ("acc depth", "depth rgb", 1),
    ],
)
def test_edit_distance_counts_whole_names(first, second, distance):
    assert edit_distance(set(first.split()), set(second.split())) == distance


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 4)), st.sets(st.integers(0, 4)), st.permutations("abcde"))
def test_renaming_changes_no_distance(first, second, names):
    renamed = [{names[index] for index in members} for members in (first, second)]
    assert edit_distance(*renamed) == edit_distance(second, first)


def test_msa_weights_by_hand():
    weights = msa_weights(np.array([0, 1, 2]), np.array([10, 20, 80]), 1 / math.log(2))
    assert weights == pytest.approx([0.25, 0.25, 0.5])
    assert msa_weights(np.array([3, 4]), np.ones(2), 1e-9).tolist() == [1, 0]


def test_each_set_gets_its_own_model_and_a_node_moves_with_its_sensors():
    sets, received = {2: {"a"}, 3: {"b"}, 4: {"a", "b"}}, {}

    def client(value):
        def train(arrays):
            received[value] = arrays["w"].numpy().item()
            return record(value), 1

        return train

    options = {"temperature": 1 / math.log(2), "history_rounds": 0, "agreement_floor": 1}
    strategy, grid = MSA(modalities_of=sets.get, **options), fleet(client(4), client(8), client(16))
    arrays = one_round(strategy, grid, record(0))
    models = {name: model["w"].numpy().item() for name, model in split_models(arrays).items()}
    assert models == pytest.approx({"a": 8, "b": 9, "a+b": 11})
    sets[4], sets[3] = {"b"}, {"a", "b", "c"}
    one_round(strategy, grid, arrays, 2)
    assert received == pytest.approx({4: 8, 8: 11, 16: 9})


def test_the_global_reading_favours_the_cohorts_usual_set():
    sets = {2: {"a"}, 3: {"a"}, 4: {"b"}}
    temperature = 1 / (3 * math.log(2))  # mean distances 1/3, 1/3, 2/3: weights 2 : 2 : 1
    strategy = MSA(
        modalities_of=sets.get, models="global", temperature=temperature, agreement_floor=1
    )
    grid = fleet(lambda _: (record(5), 1), lambda _: (record(5), 1), lambda _: (record(10), 1))
    assert one_round(strategy, grid, record(0))["w"].numpy() == pytest.approx([6])


def test_among_equally_near_models_one_that_knows_the_modalities_wins():
    assert nearest_model({"a"}, ["b", "a+c"]) == "a+c"


def test_fedcor_does_not_pick_a_twin_of_its_first_pick():
    embeddings = np.array([[1.0, 0], [1.0, 0], [0, 1.0]])
    assert choose_clients(embeddings, np.full(3, 1 / 3), np.ones(3), 2) == [0, 2]


def test_autofed_leaves_out_the_odd_update():
    assert most_alike(np.array([[1.0, 0], [-5, 1], [2, 0.1]]), 2).tolist() == [0, 2]
