import numpy as np
from scipy.io import wavfile

from examples.spoken_digits import main


def whistle(digit, rate, seconds):
    """A stand-in for a word: a tone whose pitch rises with the digit."""
    time = np.arange(int(rate * seconds)) / rate
    return np.sin(2 * np.pi * (300 + 900 * digit) * time) * np.sin(np.pi * time / seconds) / 2


def test_from_training_to_a_word_on_the_rtl(tmp_path, capsys):
    for digit in range(3):
        for index in range(4, 10):
            samples = (whistle(digit, 8000, 0.3 + index / 30) * 32767).astype(np.int16)
            wavfile.write(tmp_path / f"{digit}_tone_{index}.wav", 8000, samples)
    model, recording = str(tmp_path / "digits.safetensors"), tmp_path / "my voice.wav"
    assert main(["train", str(tmp_path), model, "--epochs", "60"]) == 0
    assert "INT8: 100.0% of 3" in capsys.readouterr().out

    late = np.pad(whistle(2, 44100, 0.5), (100_000, 9000)).astype(np.float32)
    wavfile.write(recording, 44100, np.stack([late, late], 1))
    assert main(["hear", model, str(recording)]) == 0
    assert "my voice.wav: two (" in capsys.readouterr().out
    assert main(["hear", model, model]) == 1
