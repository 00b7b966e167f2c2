(** The results, for every program and initial state. Their statements use only [Model] and [Tracker]. *)

From Coq Require Import Lia Permutation.
From Volta Require Export Model Tracker.
From Volta Require Import Clocks Collision Confluence.

Section Theorems.
  Context {p : program}.
  Implicit Type s : state p.

  (** If one maximal schedule reports no race, then no schedule does, and each can be finished: with the same events
      in all, and in the same state. *)
  Theorem one_speaks_for_all s run other :
    maximal s run -> reports run = [] -> schedule s other ->
    reports other = [] /\
    exists rest,
      maximal s (other ++ rest) /\ Permutation run (other ++ rest) /\ same (outcome s run) (outcome s (other ++ rest)).
  Proof.
    rewrite !no_reports_iff_race_free. intros Hmax Hfree Hother.
    destruct (catch_up other s run Hmax Hfree Hother) as (rest & Horder & Hrest & Hend). split.
    - eauto using race_free_prefix, reorders_race_free.
    - exists rest. destruct Hmax. unfold maximal. eauto 6 using same_halted, reorders_permutation.
  Qed.

  (** So none goes on for ever, *)
  Theorem termination s run other :
    maximal s run -> reports run = [] -> schedule s other -> length other <= length run.
  Proof.
    intros Hmax Hquiet Hother.
    destruct (one_speaks_for_all s run other) as (_ & rest & _ & ->%Permutation_length & _); auto.
    rewrite app_length. lia.
  Qed.

  (** and none ends in another state. *)
  Theorem confluence s run other :
    maximal s run -> reports run = [] -> maximal s other -> same (outcome s run) (outcome s other).
  Proof.
    intros Hmax Hquiet [Hother Hhalted].
    destruct (one_speaks_for_all s run other) as (_ & [| e rest] & [Hrest _] & _ & Hend); auto.
    - now rewrite app_nil_r in Hend.
    - apply schedule_app in Hrest as (_ & He & _). now apply halted_spec in He.
  Qed.

  (** The tracker misses no race, whichever maximal schedule it watches. *)
  Theorem no_race_is_missed s run other x y :
    schedule s other -> collide (outcome s other) x y -> maximal s run -> reports run <> [].
  Proof.
    intros Hother Hcollide Hmax Hquiet. destruct (collision_races s other x y Hother Hcollide) as [Hboth []].
    now apply no_reports_iff_race_free, (one_speaks_for_all s run).
  Qed.

  (** The first race that a schedule reports is real: some schedule brings both threads to those very accesses. The
      condition on barriers is needed, as [Examples.exit_orders_nothing] shows. *)
  Theorem reported_race_is_real s run x y :
    schedule s run -> Forall nobody_absent run -> hd_error (reports run) = Some (x, y) ->
    exists other, schedule s other /\ collide (outcome s other) x y.
  Proof.
    intros Hrun Hfull (before & rest & -> & Hfree & Hrival)%first_report.
    apply rivals_spec in Hrival as (past & between & -> & Hconflict & Hunordered).
    apply schedule_app in Hrun as ([Hpast Hbetween]%schedule_app & Hy & _). rewrite outcome_app in Hy.
    apply Forall_app in Hfull as [[_ Hfull%Forall_inv_tail]%Forall_app _]. apply race_free_suffix in Hfree.
    destruct (unordered_collide (outcome s past) x between y) as (kept & Hkept & Hcollide); auto.
    exists (past ++ kept). now rewrite schedule_app, outcome_app.
  Qed.

  (** If one schedule deadlocks with no race reported, then every maximal schedule does. *)
  Theorem deadlock_is_certain s run other :
    schedule s run -> deadlocked (outcome s run) -> reports run = [] ->
    maximal s other -> deadlocked (outcome s other).
  Proof.
    intros Hrun (Hhalted & t & Hlive) Hquiet Hother. split; [apply Hother |]. exists t.
    destruct (confluence s run other) as [Hlocals _]; auto; [now split |].
    unfold exited, at_action in *. now rewrite <- Hlocals.
  Qed.
End Theorems.
