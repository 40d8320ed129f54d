"""A ViT's last block for the class token alone: the same features for a quarter of the work."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional


def skip_unread_tokens(backbone: nn.Module) -> None:
    """Change a plain ViT whose features are its class token, and leave any other backbone as it is."""
    from timm.layers import Attention
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(backbone) is not VisionTransformer or backbone.global_pool != "token":
        return
    block = [None, *backbone.blocks.children()][-1]
    if type(block) is Block and type(block.attn) is Attention and getattr(block.attn, "gate", None) is None:
        backbone.blocks[-1] = _ClassTokenBlock(block)


class _ClassTokenBlock(nn.Module):
    """It takes over the block's parts under their names, so checkpoints and stages see no difference."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        for name, part in block.named_children():
            self.add_module(name, part)

    def forward(self: Any, tokens: Tensor) -> Tensor:
        attention = self.attn
        heads = attention.qkv(self.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4).unbind(0)
        query = attention.q_norm(queries[:, :, :1])
        attended = functional.scaled_dot_product_attention(query, attention.k_norm(keys), values)
        token = tokens[:, :1] + self.ls1(attention.proj(attention.norm(attended.transpose(1, 2).flatten(2))))
        return token + self.ls2(self.mlp(self.norm2(token)))
