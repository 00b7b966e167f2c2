(** From two unordered accesses to a state in which both threads stand at them.

    Run the schedule again, but hold back the earlier access and all that happens after it. The events that remain
    read nothing that a held event wrote, since that would be an earlier race. So they do just what they did. *)

From Volta Require Export Steps.

Section Collision.
  Context {p : program}.
  Implicit Type s : state p.

  (** [s'] is [s] with the threads of [held] stopped early. A cell differs only through a write that was held back,
      and so only held threads touch it in [run]. *)
  Definition lags s s' (held : list thread) (run : list event) : Prop :=
    (forall t, ~ In t held -> locals s t = locals s' t) /\
    (forall a, memory s a = memory s' a \/ exists d, touches d true a /\ precedes d held run).

  Lemma lags_hold s s' held e run :
    enabled s e -> precedes e (movers e) run -> lags s s' held run -> lags (after s e) s' (movers e ++ held) run.
  Proof.
    intros He Hfirst [Hlocals Hmemory]. split.
    - intros t Ht. rewrite in_app_iff in Ht. rewrite locals_kept; auto.
    - intros a. destruct (memory_kept s e a He) as [-> | Hwrite].
      + destruct (Hmemory a) as [| (d & ? & ?)]; eauto 7 using precedes_mono, incl_appr, incl_refl.
      + eauto 7 using precedes_mono, incl_appl, incl_refl.
  Qed.

  Lemma lags_tail s s' held e run : lags s s' held (e :: run) -> lags s s' (tell held e) run.
  Proof.
    intros [Hlocals Hmemory]. split.
    - intros t. rewrite in_tell. auto.
    - intros a. destruct (Hmemory a) as [| (d & ? & _ & ?)]; eauto.
  Qed.

  Lemma lags_step s s' held e run :
    enabled s e -> nobody_absent e -> ~ involves e held -> lags s s' held (e :: run) ->
    enabled s' e /\ lags (after s e) (after s' e) held run.
  Proof.
    intros He Hfull Hfree Hlags. pose proof (lags_tail _ _ _ _ _ Hlags) as [_ Hlater].
    unfold tell in Hlater. destruct (involves_dec e held); [contradiction |]. destruct Hlags as [Hlocals Hmemory].
    assert (Hmovers : forall t, In t (movers e) -> locals s t = locals s' t).
    { intros t Ht. apply Hlocals. intros ?. apply Hfree. now exists t. }
    split; [| split].
    - apply (enabled_frame s); auto. now rewrite Hfull.
    - intros t Ht. destruct (member_spec t (movers e)); [| rewrite !locals_kept; auto].
      rewrite !locals_moved by auto. apply (advanced_frame _ _ e); auto.
      intros a Hread. destruct (Hmemory a) as [| (d & Hwrite & Hordered & _)]; auto.
      destruct Hfree. eauto using touches_clash.
    - intros a. destruct (memory_after s e a He) as [Hkept | [_ Hwritten]].
      + rewrite !Hkept; auto.
      + left. symmetry. auto.
  Qed.

  Lemma replay run : forall s s' held,
    schedule s run -> race_free run -> Forall nobody_absent run -> lags s s' held run ->
    exists kept,
      schedule s' kept /\
      (forall t, In t held -> locals s' t = locals (outcome s' kept) t) /\
      (forall t, ~ In t (informed held run) -> locals (outcome s run) t = locals (outcome s' kept) t).
  Proof.
    induction run as [| e run IH]; intros s s' held Hrun Hfree Hfull Hlags.
    { exists []. destruct Hlags. simpl. auto. }
    destruct Hrun as [He Hrun], Hfree as [Hfirst Hfree]. inversion_clear Hfull as [| ? ? Hfull_e Hfull_run].
    destruct (involves_dec e held) as [Hheld | Hgoes].
    - destruct (IH (after s e) s' (tell held e)) as (kept & ? & Hstill & ?); auto.
      + apply lags_tail, (lags_hold _ _ _ e) in Hlags; auto. destruct Hlags as [Hlocals Hmemory].
        assert (incl (movers e ++ tell held e) (tell held e)).
        { intros t. rewrite in_app_iff, in_tell. tauto. }
        split; [auto |]. intros a. destruct (Hmemory a) as [| (d & ? & ?)]; eauto using precedes_mono.
      + exists kept. repeat split; auto. intros t Ht. now apply Hstill, tell_grows.
    - destruct (lags_step _ _ _ _ _ He Hfull_e Hgoes Hlags) as [He' Hlags'].
      destruct (IH _ _ _ Hrun Hfree Hfull_run Hlags') as (kept & ? & Hstill & ?).
      exists (e :: kept). simpl. unfold tell. destruct (involves_dec e held); [contradiction |].
      repeat split; auto. intros t Ht. rewrite <- Hstill, locals_kept; auto. intros ?. apply Hgoes. now exists t.
  Qed.

  Lemma unordered_collide s x between y :
    schedule s (Access x :: between) -> enabled (outcome s (Access x :: between)) (Access y) ->
    race_free (Access x :: between) -> Forall nobody_absent between ->
    conflict x y = true -> ~ In (agent y) (informed [agent x] between) ->
    exists kept, schedule s kept /\ collide (outcome s kept) x y.
  Proof.
    intros [Hx Hrun] Hy [Hfirst Hfree] Hfull Hconflict Hunordered.
    destruct (replay between (after s (Access x)) s [agent x]) as (kept & Hkept & Hstill & Hsame); auto.
    { apply (lags_hold s s [] (Access x)); auto. split; auto. }
    exists kept. repeat split; auto.
    - intros Hequal. apply Hunordered, informed_grows. now left.
    - now apply (enabled_frame s).
    - revert Hy. apply enabled_frame. intros t [<- | []]. now apply Hsame.
  Qed.
End Collision.
