"""MiniVLA behind the `Policy` interface."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from models.decoder import Decoder, DecoderShape, Norm, causal, extended, follow
from models.errors import ModelError
from models.layout import Layout
from models.linear import Bind
from models.lora import LoraHead
from models.minivla.codec import Codec
from models.policy import Features, Floats, Observations
from models.serving import Setup, SplitPolicy

MAX_TOKENS = 256
"""For one decision."""


class Head(Decoder):
    """The last layers, at the action positions only, to logits over the action tokens."""

    output: Tensor

    def __init__(self, shape: DecoderShape, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(shape, tensors)
        self.norm = Norm(shape, tensors["norm.weight"])
        self.register_buffer("output", tensors["output.weight"].float())

    def reader(self, bind: Bind, memory: Tensor, present: Tensor) -> Callable[[Tensor], Tensor]:
        steps, norm = self.bind(bind), self.norm.bind()

        def logits(hidden: Tensor) -> Tensor:
            at = self.place(extended(present, hidden), causal(hidden))
            return norm(follow(steps, hidden, at, memory)) @ self.output.T

        return logits


def with_patches(words: Tensor, present: Tensor, patches: Tensor) -> tuple[Tensor, Tensor]:
    """The prefix, in which the patches go after the first token, and which of it is not padding."""
    hidden = torch.cat([words[:, :1], patches, words[:, 1:]], 1)
    return hidden, torch.cat([torch.ones_like(patches[:, :, 0]), present], 1)


class MiniVlaPolicy(SplitPolicy):
    def __init__(
        self,
        identity: str,
        layout: Layout,
        codec: Codec,
        tensors: Mapping[str, Tensor],
        setup: Setup,
    ) -> None:
        table = tensors["embeddings"]
        super().__init__(identity, layout, table, lambda text: codec.prompt(text)[:-1], setup)
        self.horizon, self.replan = codec.horizon, codec.replan
        self._codec, self._tokens = codec, codec.tokens(setup.action_dim)
        if self._tokens > MAX_TOKENS:
            raise ModelError(f"MiniVLA takes actions of at most {MAX_TOKENS} dimensions.")
        # The prompt's last token is the first action position, so LoRA acts on it.
        self._asking = self._tensor(table[codec.prompt("")[-1]]).float()
        self._action_embeddings = self._tensor(table[list(codec.action_ids)]).float()
        self._module = Head(layout.head, tensors).to(setup.device)
        self.head = LoraHead(self._module, setup.rank)

    def _encode(self, seen: Observations, instructions: Sequence[str], chunks: Floats) -> Features:
        lower, upper, present = self._run_prefix(seen, instructions)
        targets = self._tensor(self._codec.encode(chunks) - self._codec.action_ids.start)
        hidden = self._run_decode(targets[:, :-1], lower, present)
        return {"hidden": hidden, "memory": upper, "present": present, "targets": targets}

    def _act(self, seen: Observations, instructions: Sequence[str], rng: torch.Generator) -> Floats:
        lower, upper, present = self._run_prefix(seen, instructions)
        read = self._module.reader(self.head.bind, upper, present)
        chosen = present.new_empty((len(seen), self._tokens), dtype=torch.int64)
        for known in range(self._tokens):
            logits = read(self._run_decode(chosen[:, :known], lower, present))[:, -1]
            if self._codec.greedy:
                chosen[:, known] = logits.argmax(-1)
            else:
                odds = logits.softmax(-1).cpu()
                chosen[:, known] = torch.multinomial(odds, 1, generator=rng)[:, 0]
        return self._codec.decode(chosen.numpy(force=True) + self._codec.action_ids.start)

    def _loss(self, features: Features) -> Tensor:
        read = self._module.reader(self.head.bind, features["memory"].float(), features["present"])
        chosen = read(features["hidden"]).log_softmax(-1).gather(-1, features["targets"][..., None])
        return -chosen.sum(dim=(1, 2))

    def _run_prefix(self, seen: Observations, instructions: Sequence[str]) -> tuple[Tensor, ...]:
        [patches] = self.engines["vision"](self._tensor(self._codec.pixels(seen.images)))
        hidden, present = with_patches(*self._prompts(instructions), patches)
        return *self.engines["prefix"](hidden, present), present

    def _run_decode(self, known: Tensor, lower: Tensor, present: Tensor) -> Tensor:
        asking = self._asking.expand(len(known), 1, -1)
        hidden = torch.cat([asking, self._action_embeddings[known]], 1)
        return self.engines["decode"](hidden, lower, present)[0]
