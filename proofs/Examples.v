(** Small programs that meet the hypotheses of the theorems, and others that show why those are needed. *)

From Volta Require Import Theorems.

Inductive code :=
| Read (a : address) (continue : nat -> code)
| Write (a : address) (v : nat) (continue : code)
| Meet (group : list thread) (continue : code)
| Done.

Definition interpreter : program :=
  {| value := nat;
     local := code;
     next c := match c with
               | Read a k => Load a k
               | Write a v k => Store a v k
               | Meet group k => Sync group k
               | Done => Exit
               end |}.

(** Up to three threads, over a memory of zeros. *)
Definition launch (threads : list code) : state interpreter :=
  Build_state interpreter (fun t => nth t threads Done) (fun _ => 0).

(** The schedule that gives these threads their turns, passing over any that cannot move. *)
Fixpoint turns (s : state interpreter) (order : list thread) : list event :=
  match order with
  | [] => []
  | t :: rest => match offer s t with Some e => e :: turns (after s e) rest | None => turns s rest end
  end.

Lemma turns_schedule order : forall s, schedule s (turns s order).
Proof.
  induction order as [| t order IH]; intros s; simpl; auto.
  destruct (offer s t) eqn:Ht; simpl; auto. split; [now exists t | auto].
Qed.

Definition reading t a := {| agent := t; writes := false; cell := a |}.
Definition writing t a := {| agent := t; writes := true; cell := a |}.

Ltac each_thread := intros [| [| [| [| ?]]]]; reflexivity.
Ltac is_maximal := split; [apply turns_schedule | each_thread].

(** * No race

    Thread 0 publishes an index, and thread 2 stores there. They never meet: the order passes through thread 1. *)

Definition relay := launch [
  Write 0 5 (Meet [0; 1] (Write 1 9 Done));
  Meet [0; 1] (Meet [1; 2] Done);
  Meet [1; 2] (Read 0 (fun index => Write index 7 Done))
].

Example relay_is_deterministic other :
  maximal relay other -> reports other = [] /\ memory (outcome relay other) 5 = 7.
Proof.
  intros Hother. pose (run := turns relay [0; 0; 0; 1; 2; 2]).
  assert (Hmax : maximal relay run) by is_maximal. split.
  - now apply (one_speaks_for_all relay run other Hmax eq_refl), Hother.
  - now destruct (confluence relay run other Hmax eq_refl Hother) as [_ <-].
Qed.

Example relay_has_several_schedules : exists run other, maximal relay run /\ maximal relay other /\ run <> other.
Proof.
  exists (turns relay [0; 0; 0; 1; 2; 2]), (turns relay [0; 0; 1; 2; 2; 0]).
  split; [is_maximal | split; [is_maximal | discriminate]].
Qed.

(** * A race

    The same, but thread 1 takes its barriers in the other order. *)

Definition racy := launch [
  Write 0 5 (Meet [0; 1] (Write 1 9 Done));
  Meet [1; 2] (Meet [0; 1] Done);
  Meet [1; 2] (Read 0 (fun index => Write index 7 Done))
].

Example racy_collides : exists other, schedule racy other /\ collide (outcome racy other) (writing 0 0) (reading 2 0).
Proof.
  apply (reported_race_is_real racy (turns racy [0; 1; 0; 0; 2; 2])); [apply turns_schedule | | reflexivity].
  repeat constructor.
Qed.

Example racy_is_always_reported run : maximal racy run -> reports run <> [].
Proof. destruct racy_collides as (other & ? & ?). eapply no_race_is_missed; eassumption. Qed.

Example racy_ends_in_two_ways :
  exists run other,
    maximal racy run /\ maximal racy other /\ memory (outcome racy run) 5 = 7 /\ memory (outcome racy other) 5 = 0.
Proof.
  exists (turns racy [0; 1; 0; 0; 2; 2]), (turns racy [1; 2; 2; 0; 0; 0]).
  split; [is_maximal | split; [is_maximal | now split]].
Qed.

(** * A deadlock

    Each thread waits for the next, in a ring. *)

Definition ring := launch [
  Write 0 1 (Meet [0; 1] (Meet [0; 2] Done));
  Write 1 1 (Meet [1; 2] (Meet [0; 1] Done));
  Write 2 1 (Meet [0; 2] (Meet [1; 2] Done))
].

Example ring_always_deadlocks other : maximal ring other -> deadlocked (outcome ring other).
Proof.
  apply (deadlock_is_certain ring (turns ring [0; 1; 2])); [apply turns_schedule | | reflexivity].
  split; [each_thread | now exists 0].
Qed.

(** * Why the hypotheses are needed *)

(** With a race, a deadlock may depend on the schedule. *)
Definition fickle := launch [
  Write 0 1 (Meet [0; 1] Done);
  Read 0 (fun flag => if flag =? 0 then Meet [1; 2] Done else Meet [0; 1] Done);
  Meet [0; 2] Done
].

Example race_decides_deadlock :
  exists run other,
    schedule fickle run /\ deadlocked (outcome fickle run) /\
    schedule fickle other /\ forall t, exited (outcome fickle other) t = true.
Proof.
  exists (turns fickle [1; 0]), (turns fickle [0; 1; 0; 2]).
  split; [apply turns_schedule | split; [| split; [apply turns_schedule | each_thread]]].
  split; [each_thread | now exists 0].
Qed.

(** From [H : enabled s e], one goal for each thread of the concrete state [s] that may offer [e]. *)
Ltac offered H := destruct H as [[| [| [| [| ?]]]] H]; vm_compute in H; try discriminate H.

(** Tries every schedule of a program that has finitely many. *)
Ltac never_collides run Hrun :=
  let He := fresh in let Hx := fresh in let Hy := fresh in
  destruct run as [| ? run];
  [ intros (_ & _ & Hx & Hy); offered Hx; offered Hy
  | destruct Hrun as [He Hrun]; offered He; injection He as <-; never_collides run Hrun ].

(** Thread 1 passes its barrier only once thread 0 has exited, so the two never collide. The tracker still reports a
    race, since an exit orders no memory. *)
Definition leaver := launch [Write 0 1 Done; Meet [0; 1] (Read 0 (fun _ => Done))].

Example exit_orders_nothing :
  reports (turns leaver [0; 1; 1]) = [(writing 0 0, reading 1 0)] /\
  forall run, schedule leaver run -> ~ collide (outcome leaver run) (writing 0 0) (reading 1 0).
Proof. split; [reflexivity |]. intros run Hrun. never_collides run Hrun. Qed.

(** Only the first report is sure to be a collision. Here cell 0 is read only after a racing flag is seen set. *)
Definition flagged := launch [
  Write 0 1 (Write 1 1 Done);
  Read 1 (fun flag => if flag =? 0 then Done else Read 0 (fun _ => Done))
].

Example later_reports_need_not_collide :
  reports (turns flagged [0; 0; 1; 1]) = [(writing 0 1, reading 1 1); (writing 0 0, reading 1 0)] /\
  forall run, schedule flagged run -> ~ collide (outcome flagged run) (writing 0 0) (reading 1 0).
Proof. split; [reflexivity |]. intros run Hrun. never_collides run Hrun. Qed.
