import copy

import numpy as np
import pytest
import torch

from client_app.learning.batches import line_up
from client_app.learning.losses import restriction, skew_offsets
from client_app.learning.training import MAX_GRADIENT_NORM, Job, Trainer
from fedweave_core.settings import Settings
from models.classifier import Classifier
from models.heads import HEADS, Head
from models.heads.hypergraph import reconstruction_loss
from models.heads.masking import attend
from models.heads.ops import Ops
from models.heads.torch_ops import TorchOps
from models.linear_start import Scaling, assemble_start
from models.network import TorchClassifier, initial_network
from tests.toy import WIDTHS, spec

COLUMNS = list(WIDTHS.values())


class InTorch(Head):
    def __init__(self, shape):
        super().__init__(shape)
        self.mix = torch.nn.Linear(self.fused_width, self.fused_width)

    def forward(self, tokens, present):
        return self.mix(tokens.sum(1).flatten(1)), None


def classifier(plan):
    return TorchClassifier(plan, assemble_start(plan, Scaling.without_data(plan)))


def samples(count=30, seed=0):
    rng = np.random.default_rng(seed)
    present = rng.random((count, 3)) < 0.6
    present[np.arange(count), np.arange(count) % 3] = True
    return rng.normal(size=(count, sum(COLUMNS))).astype(np.float32), present


@pytest.mark.parametrize("head", HEADS)
def test_an_absent_modality_cannot_change_the_output(head):
    model, (raw, present) = classifier(spec(head)), samples()
    weights = {"*": model.network.flatten()}
    expected = model.logits(weights, model.encode(raw, present))
    absent = np.repeat(~present, COLUMNS, axis=1)
    for junk in (np.nan, np.inf, 1e30):
        spoiled = np.where(absent, np.float32(junk), raw)
        assert np.array_equal(model.logits(weights, model.encode(spoiled, present)), expected)

    # Modality dropout hands the network real values under a false mask.
    features = model.tensor(raw).requires_grad_()
    logits, loss = model.network(features, model.tensor(present))
    (logits.square().sum() + loss.sum()).backward()
    assert not features.grad[absent].any() and features.grad[~absent].all()


@pytest.mark.parametrize("head", HEADS)
def test_a_stack_equals_vmap_and_each_device_alone(head):
    networks = [initial_network(spec(head), seed, residual=False) for seed in range(3)]
    for network in networks:
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    flat = torch.stack(
        [torch.nn.utils.parameters_to_vector(n.fusion.parameters()) for n in networks]
    )
    projected, present = torch.randn(3, 10, 3, 16), torch.tensor(samples()[1]).view(3, 10, 3)
    alone = [network.fusion(projected[i], present[i]) for i, network in enumerate(networks)]
    expected = tuple(torch.stack(part) for part in zip(*alone, strict=True))
    fusion = networks[0].fusion
    torch.testing.assert_close(fusion.stacked(flat, projected, present), expected)
    fusion.stacks_itself = False
    torch.testing.assert_close(fusion.stacked(flat, projected, present), expected)


@pytest.mark.parametrize("masking", [True, False])
@pytest.mark.parametrize("head", [*HEADS, "tests.models.test_heads:InTorch"])
def test_numpy_predicts_what_torch_does(head, masking):
    plan, (raw, present) = spec(head).model_copy(update={"masking": masking}), samples()
    trained = classifier(plan)
    light, flat = Classifier(plan, trained.start.start), trained.network.flatten()
    noise = np.random.default_rng(0).normal(0, 0.3, (2, len(flat))).astype(np.float32)
    models = dict(zip(plan.modalities, flat + noise, strict=False))
    expected, found = (c.logits(models, c.encode(raw, present)) for c in (trained, light))
    assert expected.std() > 1
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_attention_equals_torchs():
    queries, keys, values = torch.randn(3, 5, 6, 8)
    allowed = torch.tensor([True, False, True, True, False, True]).expand(5, 1, 6)
    by_head = [part.view(5, 6, 4, 2).transpose(1, 2) for part in (queries, keys, values)]
    expected = torch.nn.functional.scaled_dot_product_attention(*by_head, allowed[:, None])
    torch.testing.assert_close(
        attend(TorchOps(), queries, keys, values, allowed), expected.transpose(1, 2).flatten(2)
    )


def test_reconstruction_loss_by_hand():
    nodes = np.array([[[1.0, 0.0], [0.6, 0.8], [0.0, 0.0]]])
    coefficients = np.array([[[0, 0.5, 0], [-1.0, 0, 0], [0, 0, 0]]])
    first = 0.7**2 + 0.4**2 + 0.3 * 0.5 + 0.5 * 0.25
    second = 1.6**2 + 0.8**2 + 0.3 * 1 + 0.5 * 1
    loss = reconstruction_loss(Ops(None), nodes, coefficients, np.array([[True, True, False]]))
    assert loss.item() == pytest.approx((first + second) / 2)


def test_a_node_with_a_negative_coefficient_stays_out_of_the_hyperedge():
    network = initial_network(spec("hypergraph", {"a": 2, "b": 2}), 0, residual=False)
    head = network.fusion.formula.head
    tokens, both = torch.randn(1, 2, 2, 8), torch.tensor([[True, True]])
    alone = [
        head(tokens * keep[:, :, None, None], keep)[0] for keep in torch.eye(2).bool().split(1)
    ]
    assert not torch.allclose(head(tokens, both)[0], sum(alone) / 2, atol=1e-3)
    head.coefficients.matrix.data[:2, 2:] = head.coefficients.matrix.data[2:, :2] = -0.5
    torch.testing.assert_close(head(tokens, both)[0], sum(alone) / 2)


def test_local_losses_by_hand():
    counts = np.array([3, 0])
    assert skew_offsets(counts, np.array([0.0, 1.0]), 0.5) == pytest.approx([np.log(2), -0.5])
    assert restriction(counts, 0.25).tolist() == [1, 0.25]


def test_an_epoch_shows_each_sample_once_and_a_completed_modality_by_its_trust():
    trust = np.tile(np.float32([1, 0.25, 0]), (1003, 1))
    devices = [("big", np.arange(1000)), ("small", np.arange(1000, 1003))]
    batches = line_up(devices, trust, 1, Settings(local_epochs=2, modality_dropout=0))
    assert batches.active == [2, 2] + [1] * 124
    assert (np.bincount(batches.rows[batches.shares > 0]) == 2).all()
    assert batches.present[batches.shares > 0].mean(0) == pytest.approx([1, 0.25, 0], abs=0.03)


def test_a_device_hides_the_same_quarter_of_the_features_whichever_stack_it_is_in():
    devices, trust = [("big", np.arange(90)), ("small", np.arange(90, 122))], np.ones((122, 1))
    both, alone = (line_up(own, trust, 1, Settings(), 500) for own in (devices, devices[1:]))
    assert both.shown.mean() == pytest.approx(0.75, abs=0.02)
    assert (both.shown[both.devices == 1] == alone.shown).all()


@pytest.mark.parametrize("mu", [0.0, 0.5])
def test_stacked_training_equals_plain_sgd(mu):
    model, (raw, present) = classifier(spec("hypergraph")), samples()
    encoded, labels = model.encode(raw, present), np.arange(30) % 3
    settings = Settings(batch_size=8, logit_adjustment=0, learning_rate=0.1)
    trust = present.astype(np.float32)
    jobs = [Job("small", np.arange(5), "*"), Job("big", np.arange(5, 30), "*")]
    trainer = Trainer(model, encoded, labels, trust, settings)
    jobs, stacked, _ = trainer.train(jobs, {"*": model.network.flatten()}, 1, {"proximal-mu": mu})

    for job, result in zip(jobs, stacked, strict=True):
        network, batches = (
            copy.deepcopy(model.network),
            line_up([(job.device, job.rows)], trust, 1, settings),
        )
        inputs = []
        network.fusion.register_forward_pre_hook(lambda _, args, seen=inputs: seen.append(args[0]))
        for rows, shares, mask in zip(batches.rows, batches.shares, batches.present, strict=True):
            rows, mask = rows[shares > 0], model.tensor(mask[shares > 0])
            logits, extra = network(encoded.features[rows], mask)
            loss = (
                torch.nn.functional.cross_entropy(logits, model.tensor(labels[rows])) + extra.mean()
            )
            network.zero_grad()
            inputs[-1].retain_grad()
            loss.backward()
            torch.nn.utils.clip_grads_with_norm_(
                network.parameters(),
                MAX_GRADIENT_NORM,
                torch.nn.utils.get_total_norm(
                    [inputs[-1].grad, *(p.grad for p in network.fusion.parameters())]
                ),
            )
            for weight, start in zip(network.parameters(), model.network.parameters(), strict=True):
                weight.data -= 0.1 * (weight.grad + mu * (weight.data - start.data))
        np.testing.assert_allclose(result, network.flatten(), atol=1e-4)
