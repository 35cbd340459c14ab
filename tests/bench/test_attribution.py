# SPDX-License-Identifier: GPL-2.0
"""The rules of attribution.py."""

import unittest

from attribution import DRIVER, HOPS, LIO, REST, VERBS, WAKE, Cost, Frame, attribute

WORKER = "process_one_work worker_thread kthread"
C_POLL = f"__ib_process_cq@ib_core ib_cq_poll_work@ib_core {WORKER}"
RUST_POLL = f"run@ib_srpt_rs {WORKER}"
SLEEP = "finish_task_switch schedule worker_thread kthread"


def costs(*stacks: str, threads: int = 1) -> dict[str, float]:
    """Each owner's instructions, of one for each stack. Frames are FUNCTION[@MODULE], innermost first."""
    owners: dict[str, float] = {}
    for cost in attribute(
        Cost([Frame(*it.split("@")) for it in reversed(stack.split())], str(index % threads), 1, 1)
        for index, stack in enumerate(stacks)
    ):
        owners[cost.owner] = owners.get(cost.owner, 0) + cost.instructions
    return {owner: cost for owner, cost in owners.items() if cost}


class Attribution(unittest.TestCase):
    def test_both_drivers_pay_for_the_same_things(self) -> None:
        for poll in C_POLL, RUST_POLL:
            for inner, owner in (
                ("", DRIVER),
                ("kmalloc rdma_rw_ctx_init@ib_core", DRIVER),
                ("memset target_submit@target_core_mod", LIO),
                ("memcpy rxe_poll_cq@rdma_rxe", VERBS),
                ("try_to_wake_up queue_work_on", WAKE),
                ("submit_bio rw@target_core_iblock go@target_core_mod", "backend"),
                ("mlx5_ib_post_send@mlx5_ib", REST),
            ):
                self.assertEqual(costs(f"{inner} {poll}"), {owner: 1})

    def test_ib_core_is_not_ours_when_the_initiator_calls_it(self) -> None:
        stack = "ib_sg_to_pages@ib_core srp_queuecommand@ib_srp"
        self.assertEqual(costs(stack), {REST: 1})

    def test_unplugging_belongs_to_whose_requests_it_sends(self) -> None:
        unplug = "blk_mq_flush_plug_list blk_finish_plug"
        self.assertEqual(costs(f"{unplug} {RUST_POLL}"), {"backend": 1})
        self.assertEqual(costs(f"{unplug} go@target_core_iblock {C_POLL}"), {"backend": 1})
        self.assertEqual(costs(f"{unplug} io_submit"), {REST: 1})

    def test_nvme_core_serves_both_ends(self) -> None:
        self.assertEqual(costs("setup@nvme_core queue@nvme rw@nvmet"), {"backend": 1})
        self.assertEqual(costs("setup@nvme_core queue@nvme_rdma"), {REST: 1})

    def test_an_interrupt_is_not_charged_to_what_it_interrupts(self) -> None:
        self.assertEqual(costs(f"rcu_core handle_softirqs {RUST_POLL}"), {REST: 1})
        completion = "done@ib_srpt_rs end@null_blk handle_softirqs send@rdma_rxe"
        self.assertEqual(costs(completion), {DRIVER: 1})

    def test_a_shared_worker_splits_its_overhead(self) -> None:
        other = f"blk_mq_run_work_fn {WORKER}"
        dispatch = f"_raw_spin_unlock_irq {WORKER}"
        stacks = C_POLL, other, SLEEP, dispatch
        self.assertEqual(costs(*stacks), {DRIVER: 1, HOPS: 1, REST: 2})

    def test_each_worker_has_its_own_overhead(self) -> None:
        stacks = RUST_POLL, f"do_work@rdma_rxe {WORKER}", SLEEP, SLEEP, SLEEP
        expected = {DRIVER: 1, HOPS: 2, REST: 2}
        self.assertEqual(costs(*stacks, threads=2), expected)
