"""Tri-MoME as the paper states it, with every layer routed to TransFusion: the speed baseline.

It is not slowed on purpose. Attention is on the fused kernel, and each micro-batch's graph is freed
before the next. It leaves out the cone losses, which the library's timings include.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

from hypersurv.functional import survival_nll

DIM, LAYERS, HEADS, BINS, MICRO_BATCH = 512, 4, 8, 4, 4096


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = nn.ModuleList(
            nn.Sequential(nn.Linear(DIM, DIM), nn.RMSNorm(DIM), nn.GELU()) for _ in range(3)
        )
        self.choose, self.norm = nn.Linear(DIM, 3), nn.LayerNorm(DIM)
        self.project, self.output = nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, DIM)

    def forward(self, modalities):
        summary = sum(gate(x).mean(0) for gate, x in zip(self.gates, modalities, strict=True))
        chance = self.choose(summary).softmax(0)[0]
        tokens = torch.cat(modalities)
        heads = self.project(self.norm(tokens)).view(1, -1, 3, HEADS, DIM // HEADS)
        mixed = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
        change = self.output(mixed[0].transpose(0, 1).flatten(1))
        return (tokens + (1 + chance - chance.detach()) * change).split([*map(len, modalities)])


class Literal(nn.Module):
    def __init__(self, patient):
        super().__init__()
        self.slides = nn.Linear(patient.slides.shape[1], DIM)
        self.report = nn.Linear(patient.report.shape[1], DIM)
        self.genes = nn.ModuleList(
            nn.Sequential(nn.Linear(len(group), DIM), nn.SELU(), nn.Linear(DIM, DIM), nn.SELU())
            for group in patient.genes
        )
        self.layers = nn.Sequential(*(Layer() for _ in range(LAYERS)))
        self.score, self.head = nn.Linear(DIM, 1), nn.Linear(DIM, BINS)

    def forward(self, patient):
        """Go through a patient's micro-batches, with a backward pass for each when training."""
        device = self.head.weight.device
        parts = patient.slides.tensor_split(math.ceil(len(patient.slides) / MICRO_BATCH))
        for part in parts:
            groups = zip(self.genes, patient.genes, strict=True)
            genes = torch.stack([network(group.to(device)) for network, group in groups])
            slides, report = (x.to(device).float() for x in (part, patient.report))
            tokens = torch.cat(self.layers([self.slides(slides), genes, self.report(report)]))
            logits = self.head(self.score(tokens).softmax(0).T @ tokens)
            if self.training:
                event = torch.ones(1, dtype=torch.bool, device=device)
                (survival_nll(logits, event.long(), event) / len(parts)).backward()
