import pytest

from server_app.scores.answers import answers


def summary(alone=(0.5,) * 6, shared=0.0, personal=0.0, test="own", samples=2000, **changes):
    def scores(value):
        return {"accuracy": value, "macro_f1": value}

    devices = [
        {"name": f"d{n}", "test_samples": samples, "alone": scores(own)}
        | {"shared": scores(own + shared), "personal": scores(own + personal)}
        for n, own in enumerate(alone)
    ]
    return {
        "accuracy": 0.912,
        "simulated": True,
        "intervals": {"over": "groups", "count": 9, "accuracy": [0.85, 0.95]},
        "held_out": {"test": "groups"},
        "sensors": {"emg": None},
        "by_modalities": {"emg": {}},
        "devices": [{"test": test, "samples": 9}] * len(devices),
        "own_data": {"test": test, "devices": devices},
    } | changes


def answer(number, **options):
    return " ".join(answers(summary(**options))[number].paragraphs)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shared": 0.1, "personal": 0.2}, "Yes. Mean accuracy is 0.500 alone; 0.600 with the"),
        ({"shared": -0.1, "personal": 0.1}, "Yes with personal models, but the shared model"),
        ({"shared": -0.1, "personal": -0.1}, "No, the devices do better alone."),
        ({"shared": -0.1, "personal": 0.002}, "Hardly"),
        ({"shared": 0.05, "personal": 0.05, "samples": 20}, "It helped here, but this test is"),
        ({"test": "common"}, "the common test split stood in"),
        ({"own_data": None}, "`personal: false`"),
        ({"alone": [0.5]}, "nothing was federated"),
    ],
)
def test_federating_is_called_better_only_if_its_interval_says_so(options, expected):
    assert expected in answer(0, **options)


@pytest.mark.parametrize(
    ("gain", "interval", "expected"),
    [
        (0.05, [0.01, 0.09], "emg: yes."),
        (-0.05, [-0.09, -0.01], "emg: no, it does harm."),
        (0.005, [0.001, 0.009], "under a point"),
        (0.05, [-0.01, 0.11], "it helped here, but a test of 3 groups is too small"),
        (0.05, None, "is too small"),
    ],
)
def test_so_is_a_sensor(gain, interval, expected):
    worth = {"with": 0.9, "without": 0.9 - gain, "gain": gain, "interval": interval, "count": 3}
    text = answer(1, sensors={"emg": worth | {"test_samples": 90}, "imu": None})
    assert expected in text and "imu: not measured" in text


def test_only_held_out_people_give_a_score_for_new_people():
    assert "0.91 (0.85 to 0.95) on 9 groups" in answer(2) and "folds" not in answer(2)
    assert "set `folds`" in answer(2, intervals={"over": "groups", "count": 1, "accuracy": None})
    for held_out in ("given", "rows", "recordings"):
        text = answer(2, held_out={"test": held_out}, simulated=False)
        assert text.startswith("Not measured") and "0.91" not in text
        assert "`folds: 5` in a simulation" in text


def test_a_sensor_that_only_one_fold_s_test_has_is_not_called_absent():
    text = answer(1, sensors={"emg": None, "imu": None}, folds=[{}], own_data=None)
    assert "imu: not measured, as no fold both trained on it and tested it." in text
