"""One patient's training step and prediction on a large simulated bag, against a literal Tri-MoME.

python benchmarks/speed.py [--patches 1500 15000 150000] [--compile] [--float32]
"""

import argparse

import torch
from literal import Literal
from measure import DEVICE, isolated, machine, peak_gib, seconds, show

from hypersurv import HyperSurvConfig, HyperSurvNetwork, Patient
from hypersurv.nn.trimome import Gate

WIDTH, REPORT = 1024, (512, 768)
LANDMARK = HyperSurvConfig.paper(attention="landmark")
CASES = {
    "literal Tri-MoME": (None, False),
    "paper preset": (HyperSurvConfig.paper(), False),
    "paper preset, bfloat16": (HyperSurvConfig.paper(), True),
    "paper width, landmarks": (LANDMARK, False),
    "paper width, landmarks, bfloat16": (LANDMARK, True),
    "default": (HyperSurvConfig(), False),
}


def draw_patient(number, patches):
    slides = torch.empty(patches, WIDTH, dtype=torch.float16).normal_()
    features = {"slides": slides, "genes": list(torch.randn(6, 300)), "report": torch.randn(REPORT)}
    return Patient(number, time=1.0 + number, event=True, **features)


def route_to_attention(network):
    """Send everything to the first expert, TransFusion. The gates are still computed."""
    for gate in network.modules():
        if isinstance(gate, Gate):
            gate.register_forward_hook(
                lambda _, __, x: x + 20 * (torch.arange(x.shape[1], device=x.device) == 0)
            )


def measure(case, patches, compiled):
    config, half = CASES[case]
    torch.manual_seed(0)
    patient = draw_patient(0, patches)
    if config is None:
        model = Literal(patient)
    else:
        model = HyperSurvNetwork.from_patients([draw_patient(n, 64) for n in range(16)], config)
        route_to_attention(model)
        for layer in model.body.layers if compiled else ():
            layer.experts[0].compile(dynamic=True)
            layer.gate.branches[0].compile(dynamic=True)
    optimizer = torch.optim.Adam(model.to(DEVICE).parameters(), 1e-5, foreach=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
            output = model(patient if config is None else [patient])
        if output is not None and model.training:
            output.loss.backward()
            assert all(x.all() for name, x in output.stats.items() if name.endswith("/trans"))
        optimizer.step()

    # The slowest cases take minutes a step on a CPU, and a warm-up would not show in them.
    slow = DEVICE == "cpu" and patches > 50_000 and case != "default" and not compiled
    how = (1, False) if slow else (7 if DEVICE == "cuda" else 3, True)
    training = seconds(step, *how)
    model.eval()
    with torch.no_grad():
        return training, seconds(step, *how), peak_gib(DEVICE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patches", type=int, nargs="+", default=[1500, 15_000, 150_000])
    parser.add_argument("--compile", action="store_true", help="compile our attention and gates")
    parser.add_argument("--float32", action="store_true", help="for a CPU without bfloat16")
    options = parser.parse_args()
    cases = [case for case, (_, half) in CASES.items() if not (half and options.float32)]
    print(machine(DEVICE))
    for patches in options.patches:
        results = {case: isolated(measure, case, patches, options.compile) for case in cases}
        base = results["literal Tri-MoME"]
        show(
            [
                {
                    f"{patches:,} patches": case,
                    "step, s": f"{step:.3g}",
                    "step, × faster": f"{base[0] / step:.1f}",
                    "prediction, s": f"{prediction:.3g}",
                    "prediction, × faster": f"{base[1] / prediction:.1f}",
                    "peak GiB": f"{peak:.2f}",
                }
                for case, (step, prediction, peak) in results.items()
            ]
        )


if __name__ == "__main__":
    main()
