"""Small trainings whose gradients collide, for `test_repeats.py`. Prints a digest of the weights.

python training_runs.py DEVICE NAME
"""

import hashlib
import re
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx

import gatherix as gx

NODES, EDGES = 400, 60_000


def learner(*shape):
    return torch.randn(shape, requires_grad=True)


def summed(messages, index, size):
    return messages.new_zeros(size, *messages.shape[1:]).index_add(0, index, messages)


def adj_t(edges):
    from torch_geometric.nn import GCNConv, SAGEConv

    matrix = torch.sparse_coo_tensor(edges, torch.ones(EDGES), (NODES, NODES)).to_sparse_csr()
    gcn, sage, x = GCNConv(32, 32), SAGEConv(32, 32), learner(NODES, 32)
    return lambda: sage(gcn(x, matrix).relu(), matrix), [x, *gcn.parameters(), *sage.parameters()]


def bags(edges):
    tables = nn.ModuleList(nn.EmbeddingBag(NODES, 32, mode=it) for it in ("sum", "mean", "max"))
    offsets, weights = torch.arange(0, EDGES, 20), learner(EDGES)

    def forward():
        return tables[0](edges[0], offsets, weights) + sum(it(edges[1], offsets) for it in tables)

    return forward, [weights, *tables.parameters()]


def neighbours(_):
    points, first, second = torch.rand(8, NODES, 3), nn.Linear(3, 32), nn.Linear(35, 32)
    near = torch.cdist(points, points).topk(16, largest=False).indices
    cloud = torch.arange(8).view(8, 1, 1)

    def forward():
        grouped = [first(points).relu()[cloud, near], points[cloud, near] - points[:, :, None]]
        pooled = second(torch.cat(grouped, 3)).amax(2)
        return pooled.gather(1, near.view(8, -1, 1).expand(-1, -1, 32))

    return forward, [*first.parameters(), *second.parameters()]


def mixtral(edges):
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"vocab_size": NODES, "hidden_size": 64, "intermediate_size": 128}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 8, "num_experts_per_tok": 4}
    model = MixtralForCausalLM(MixtralConfig(**sizes, **counts, attn_implementation="eager"))
    tokens = edges[0, :2048].view(16, 128)
    return lambda: model(input_ids=tokens, labels=tokens).loss, [*model.parameters()]


def pygs_layers(name):
    def build(edges):
        from test_compile import LAYERS, WIDTH

        # Side by side: in a stack, so many neighbours would leave no gradient behind a `tanh`.
        layers, x = nn.ModuleList(LAYERS[name]).to(edges.device), learner(NODES, WIDTH)
        return lambda: sum(it(x, edges) for it in layers), [x, *layers.parameters()]

    return build


def program(seed):
    def build(edges):
        import test_compile as source

        run, ends = source.random_program(seed), edges[:, :300] % source.NODES
        learners = [learner(rows, 2, source.WIDTH) for rows in (source.NODES, 300)]
        return lambda: run(*learners, ends), learners

    return build


def experts(_):
    x, router, matrices = learners = learner(6000, 4), learner(4, 8), learner(8, 4, 4)

    def forward():
        weights, choice = (x @ router).softmax(1).topk(4)
        order = choice.flatten().argsort(stable=True)
        results = (x[order // 4, None] @ matrices[choice.flatten()[order]])[:, 0]
        return summed(results * weights.flatten()[order, None], order // 4, len(x))

    return forward, learners


def embedding(edges):
    table = learner(NODES, 4)
    return lambda: F.cross_entropy(F.embedding(edges, table).sum(0), edges[1] % 4), [table]


def forces(edges):
    def gradient(positions, features, filters):
        distances = (positions[edges[0]] - positions[edges[1]]).square().sum(1, keepdim=True)
        sums = summed(features[edges[0]] * (distances * filters).tanh(), edges[1], NODES)
        return torch.autograd.grad((sums / 100).tanh().sum(), positions, create_graph=True)[0]

    learners = learner(NODES, 3), learner(NODES, 4), learner(4)
    traced = make_fx(gradient)(*learners)
    return lambda: traced(*learners), learners


PATCHED = {it.__name__: it for it in (adj_t, bags, neighbours, mixtral)}
COMPILED = {it: pygs_layers(it) for it in ("gcn", "plain", "attention", "own messages")}
COMPILED |= {f"program {it}": program(it) for it in range(4)}
COMPILED |= {it.__name__: it for it in (experts, embedding, forces)}


def digest(learners):
    weights = torch.cat([it.detach().flatten() for it in learners])
    assert weights.isfinite().all()
    return hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest()


def train(forward, learners):
    before, optimizer = digest(learners), torch.optim.Adam(learners, lr=0.01)
    for _ in range(5):
        optimizer.zero_grad()
        forward().sin().sum().backward()
        optimizer.step()
    assert digest(learners) != before


def main(device, name):
    torch.manual_seed(0)
    with torch.device(device):
        forward, learners = (PATCHED | COMPILED)[name](torch.randint(NODES, (2, EDGES)))
    if name in PATCHED:
        with gx.patch_torch([device], strict=True) as patch:
            train(forward, learners)
        assert patch.served
    else:
        from test_compile import VARIES

        _, code = run_and_get_code(train, torch.compile(forward, backend="gatherix"), learners)
        assert code and not re.search(VARIES, "".join(code))
    print(digest(learners))


if __name__ == "__main__":
    main(*sys.argv[1:])
