(** Every schedule is the start of a reordering of any maximal one that has no race. *)

From Volta Require Export Steps.

Section Confluence.
  Context {p : program}.
  Implicit Type s : state p.

  (** An enabled event stays enabled until it is taken, so a maximal run takes it. Nothing that the run does before
      then happens before it, so without a race it commutes with all of that. *)
  Lemma bring_forward e run : forall s,
    maximal s run -> race_free run -> enabled s e ->
    exists rest,
      reorders run (e :: rest) /\ schedule (after s e) rest /\ same (outcome s run) (outcome (after s e) rest).
  Proof.
    induction run as [| d run IH]; intros s [Hrun Hhalted] Hfree He.
    { now apply halted_spec in He. }
    destruct Hrun as [Hd Hrun]. destruct (equal_or_apart s d e Hd He) as [-> | Hapart].
    { exists run. auto using reorders_refl, same_refl. }
    destruct (IH (after s d)) as (rest & Horder & Hrest & Hend);
      [now split | apply Hfree | now apply stays_enabled |].
    apply (reorders_cons d) in Horder.
    assert (Hclash : ~ clash d e) by eauto using race_free_neighbours, reorders_race_free.
    pose proof (commute s d e Hd He Hapart Hclash) as Hswap.
    exists (d :: rest). split; [| split; [split |]].
    - eauto using reorders_trans, reorders_swap.
    - auto using stays_enabled, apart_sym.
    - eauto using same_schedule.
    - apply (same_trans _ _ _ Hend), (same_outcome rest _ _ Hswap).
  Qed.

  Lemma catch_up other : forall s run,
    maximal s run -> race_free run -> schedule s other ->
    exists rest,
      reorders run (other ++ rest) /\ schedule s (other ++ rest) /\ same (outcome s run) (outcome s (other ++ rest)).
  Proof.
    induction other as [| e other IH]; intros s run Hmax Hfree Hother.
    { exists run. destruct Hmax. auto using reorders_refl, same_refl. }
    destruct Hother as [He Hother].
    destruct (bring_forward e run s Hmax Hfree He) as (run' & Horder & Hrun' & Hend).
    destruct (IH (after s e) run') as (rest & Horder' & Hrest & Hend'); auto.
    - split; [exact Hrun' | apply (same_halted _ _ Hend), Hmax].
    - apply (reorders_race_free _ _ Horder Hfree).
    - exists rest. split; [| split; [now split |]].
      + apply (reorders_trans _ _ _ Horder), reorders_cons, Horder'.
      + apply (same_trans _ _ _ Hend Hend').
  Qed.

  Lemma collision_races s run x y :
    schedule s run -> collide (outcome s run) x y ->
    schedule s (run ++ [Access x; Access y]) /\ ~ race_free (run ++ [Access x; Access y]).
  Proof.
    intros Hrun (Hthreads & Hconflict & Hx & Hy).
    assert (Hapart : apart (Access x) (Access y)) by (unfold apart; rewrite involves_access; simpl; tauto).
    split.
    - apply schedule_app. simpl. auto using stays_enabled.
    - intros Hfree%race_free_suffix. now apply (race_free_neighbours _ _ _ Hfree).
  Qed.
End Confluence.
