"""Random small programs of barriers and accesses, both as PTX and as threads for `interleavings`.

A role is some lanes of one warp that all take the same steps, but only the lowest makes the accesses. The others add no
order, so a role is one thread to the interpreter. Lanes that have no role exit at once.
"""

import itertools
from typing import NamedTuple

from interleavings import EXIT, Access, Barrier, Thread, WarpBarrier

BYTES = 16


class Role(NamedTuple):
    warp: int
    lanes: tuple


class Program(NamedTuple):
    blocks: int
    size: int  # Of a block, in threads.
    roles: list
    code: list  # Each step with the roles that take it. A `WarpBarrier` lists roles.
    turns: int  # How often the code is run.
    spacing: int  # In bytes, between the parts of global memory that the blocks use.
    apart: bool  # Whether each role has instructions of its own, rather than guarded common ones.

    @property
    def warps(self):
        return -(-self.size // 32)


def some(rng, items, least=1):
    return frozenset(rng.sample(list(items), rng.randint(min(least, len(items)), len(items))))


def random_roles(rng, count):
    warps = rng.randint(1, min(count, 3))
    homes = sorted([*range(warps), *(rng.randrange(warps) for _ in range(count - warps))])
    size, roles = 32 * warps - rng.choice([0, 0, 0, 7, 27]), []
    idle = rng.random() < 0.3
    for warp, own in itertools.groupby(homes):
        sharers, lanes = len(list(own)), list(range(min(32, size - 32 * warp)))
        rng.shuffle(lanes)
        lanes = lanes[: rng.randint(sharers, len(lanes))] if idle else lanes
        roles += [Role(warp, tuple(sorted(lanes[n::sharers]))) for n in range(sharers)]
    return size, roles


def random_program(rng):
    blocks = rng.choice([1, 1, 1, 1, 1, 2])
    size, roles = random_roles(rng, rng.randint(2, 4) if blocks == 1 else 2)
    warps = range(roles[-1].warp + 1)
    counts = [0, *(rng.randint(1, len(warps)) for _ in range(3))]  # By barrier, in warps.
    slips, spaces = rng.choice([0, 0, 0.15]), rng.choice([["shared"], ["global"], ["shared", "global"]])

    def within(chosen):
        return frozenset(n for n, role in enumerate(roles) if role.warp in chosen)

    def accesses():
        width = rng.choice([1, 2, 4, 4, 4, 8])
        step = Access(rng.choice(spaces), rng.randrange(BYTES // 2 // width) * width, width, rng.random() < 0.6)
        yield step, frozenset([rng.randrange(len(roles))]) if step.writes else some(rng, range(len(roles)))

    def block_barrier():
        yield Barrier(0, 0, True), within(warps)

    def warp_barrier():
        team = some(rng, within([rng.choice(warps)]), rng.choice([2, 4]))
        yield WarpBarrier(team), team

    def named_barrier():
        name = rng.randint(1, 3)
        meeting = rng.sample(warps, counts[name])
        cut = rng.randrange(len(meeting))
        yield Barrier(name, counts[name], False), within(meeting[:cut])
        yield Barrier(name, counts[name], True), within(meeting[cut:])

    def leave():
        yield EXIT, frozenset([rng.randrange(len(roles))])

    code = []
    for _ in range(rng.randint(2, 5 if blocks == 1 else 3)):
        code += accesses()
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2])):
            for step, who in rng.choices([block_barrier, warp_barrier, named_barrier, leave], [2, 4, 4, 1])[0]():
                code.append((step, who - {rng.randrange(len(roles))} if rng.random() < slips else who))
    code = [(step, who) for step, who in (*code, *accesses()) if who]
    if slips and len(code) > 2:  # One role takes two neighbouring steps in the other order.
        at, late = rng.randrange(len(code) - 1), frozenset([rng.randrange(len(roles))])
        step, who = code[at]
        code[at : at + 2] = [own for own in ((step, who - late), code[at + 1], (step, who & late)) if own[1]]
    turns = 2 if len(code) * len(roles) * blocks**2 < 24 and rng.random() < 0.5 else 1
    return Program(blocks, size, roles, code, turns, rng.choice([0, 8, 8]), rng.random() < 0.4)


def threads(program):
    def step_of(step, block):
        if type(step) is WarpBarrier:
            return WarpBarrier(frozenset(block * len(program.roles) + n for n in step.members))
        if type(step) is Access and step.space == "global":
            return step._replace(start=step.start + block * program.spacing)
        # A count of all the block's threads is the same as none.
        return step._replace(warps=step.warps % program.warps) if type(step) is Barrier else step

    return [
        Thread(
            block, role.warp, (*[step_of(step, block) for step, who in program.code if n in who] * program.turns, EXIT)
        )
        for block in range(program.blocks)
        for n, role in enumerate(program.roles)
    ]


def mask(program, roles):
    return sum(1 << lane for n in roles for lane in program.roles[n].lanes)


def instruction(program, step, aligned):
    if step == EXIT:
        return "exit;"
    if type(step) is WarpBarrier:
        warp = program.roles[min(step.members)].warp
        whole = all(n in step.members for n, role in enumerate(program.roles) if role.warp == warp)
        return f"bar.warp.sync {0xFFFFFFFF if whole else mask(program, step.members)};"
    if type(step) is Barrier:
        count = f", {32 * step.warps}" if step.warps else ""
        return f"{'bar' if aligned else 'barrier'}.{'sync' if step.waits else 'arrive'} {step.name}{count};"
    address, kind = f"[%{step.space}+{step.start}]", f"{step.space}.u{8 * step.size}"
    return f"st.{kind} {address}, %mark;" if step.writes else f"ld.{kind} %rd2, {address};"


def ptx(program):
    """The body of a kernel whose parameter `x` has BYTES bytes. No two threads store the same value in any byte."""
    lines = [
        f".shared .align 8 .b8 cells[{BYTES}]; .reg .b64 %shared, %global, %mark; .reg .pred %role<4>, %first;",
        f"mov.u64 %shared, cells; mov.u32 %r2, %ctaid.x; mad.wide.u32 %global, %r2, {program.spacing}, %x;",
        "cvt.u64.u32 %mark, %i; mul.lo.u64 %mark, %mark, 0x0101010101010101;",
        "mov.u32 %r2, %tid.x; shr.u32 %r3, %r2, 5; mov.u32 %r4, %lanemask_eq; mov.pred %first, 0;",
    ]
    for n, role in enumerate(program.roles):
        lines += [
            f"and.b32 %r5, %r4, {mask(program, [n])}; setp.ne.u32 %p1, %r5, 0;",
            f"setp.eq.and.u32 %role{n}, %r3, {role.warp}, %p1;",
            f"setp.eq.or.u32 %first, %r2, {32 * role.warp + role.lanes[0]}, %first;",
        ]

    def guarded(text, who, only_first=False):
        tests = "".join(f"or.pred %p1, %p1, %role{n}; " for n in sorted(who))
        return f"mov.pred %p1, 0; {tests}{'and.pred %p1, %p1, %first; ' * only_first}@%p1 {text}"

    def whole_warps(who):
        warps = {program.roles[n].warp for n in who}
        return all(n in who for n, role in enumerate(program.roles) if role.warp in warps)

    aligned = not program.apart and all(whole_warps(who) for step, who in program.code if type(step) is Barrier)
    everyone = range(len(program.roles))
    paths = [{n} for n in reversed(everyone)] if program.apart else [set(everyone)]
    lines += [guarded(f"bra PATH{number};", path) for number, path in enumerate(paths)] + ["exit;"]
    for number, path in enumerate(paths):
        lines += [f"PATH{number}: mov.u32 %r6, 0;", f"TURN{number}:"]
        for step, who in program.code:
            if who & path:
                lines.append(guarded(instruction(program, step, aligned), who & path, type(step) is Access))
        lines += [f"add.u32 %r6, %r6, 1; setp.lt.u32 %p1, %r6, {program.turns}; @%p1 bra TURN{number};", "exit;"]
    return "\n".join(lines)
