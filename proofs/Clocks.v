(** The tracker's clocks compute happens-before exactly. *)

From Coq Require Import Lia.
From Volta Require Export Tracker HappensBefore.

Lemma track_snoc run e : track (run ++ [e]) = observe (track run) e.
Proof. apply fold_left_app. Qed.

Lemma list_max_reaches (f : thread -> nat) group time :
  0 < time -> time <= list_max (map f group) <-> exists t, In t group /\ time <= f t.
Proof.
  intros Hpos. rewrite <- Exists_exists. induction group as [| t group IH]; simpl.
  - rewrite Exists_nil. lia.
  - rewrite Exists_cons, <- IH. apply Nat.max_le_iff.
Qed.

Lemma clock_is_past run : forall t u, clock (track run) t u < now (track run).
Proof.
  induction run as [| e run IH] using rev_ind; intros t u; [simpl; lia |].
  rewrite track_snoc. destruct e as [| group present]; simpl; auto.
  destruct (member t present); [| now apply Nat.lt_lt_succ_r].
  unfold publish. destruct (member u present); [lia |].
  apply Nat.lt_succ_r, list_max_le, Forall_map, Forall_forall. auto using Nat.lt_le_incl.
Qed.

Lemma now_grows run more : now (track run) <= now (track (run ++ more)).
Proof.
  induction more as [| e more IH] using rev_ind; [now rewrite app_nil_r |].
  rewrite app_assoc, track_snoc. destruct e; simpl; lia.
Qed.

Lemma knows_spec k t u time : knows k t u time = true <-> u = t \/ time <= clock k t u.
Proof. unfold knows. now rewrite orb_true_iff, Nat.eqb_eq, Nat.leb_le. Qed.

Lemma knows_observe k u time group e :
  0 < time <= now k ->
  (forall t, knows k t u time = true <-> In t group) ->
  forall t, knows (observe k e) t u time = true <-> In t (tell group e).
Proof.
  intros Htime IH t. setoid_rewrite knows_spec in IH. rewrite knows_spec, in_tell.
  destruct e as [y | whole present]; simpl.
  - rewrite involves_access, IH. intuition congruence.
  - destruct (member_spec t present) as [Ht | Ht]; [| rewrite IH; tauto].
    unfold publish, involves. simpl. destruct (member_spec u present) as [Hu | Hu].
    + split; [| tauto]. right. split; auto. exists u. rewrite <- IH. auto.
    + rewrite list_max_reaches by lia. setoid_rewrite <- IH. split.
      * intros [| (v & ? & ?)]; eauto 7.
      * intros [[|] | (_ & v & ? & [-> |])]; eauto. contradiction.
Qed.

Lemma knows_informed past x between : forall t,
  knows (track (past ++ Access x :: between)) t (agent x) (now (track past)) = true <->
  In t (informed [agent x] between).
Proof.
  induction between as [| e between IH] using rev_ind.
  - intros t. rewrite knows_spec, track_snoc. simpl. pose proof (clock_is_past past t (agent x)). lia.
  - rewrite app_comm_cons, app_assoc, track_snoc, informed_snoc. apply knows_observe; auto.
    split; [apply (now_grows []) | apply now_grows].
Qed.

Lemma log_spec run x time :
  In (x, time) (log (track run)) <-> exists past between, run = past ++ Access x :: between /\ time = now (track past).
Proof.
  split.
  - induction run as [| e run IH] using rev_ind; [intros [] |]. rewrite track_snoc. intros H.
    assert (In (x, time) (log (track run)) \/ e = Access x /\ time = now (track run)) as [Hold | [-> ->]].
    { destruct e; simpl in H; auto. destruct H as [[= -> <-] |]; auto. }
    + destruct (IH Hold) as (past & between & -> & ->). exists past, (between ++ [e]). now rewrite <- app_assoc.
    + now exists run, [].
  - intros (past & between & -> & ->). induction between as [| e between IH] using rev_ind.
    + rewrite track_snoc. now left.
    + rewrite app_comm_cons, app_assoc, track_snoc. destruct e; simpl; auto.
Qed.

Lemma rivals_spec run x y :
  In x (rivals (track run) y) <->
  exists past between,
    run = past ++ Access x :: between /\ conflict x y = true /\ ~ In (agent y) (informed [agent x] between).
Proof.
  unfold rivals. rewrite in_map_iff. split.
  - intros ([? time] & <- & [(past & between & -> & ->)%log_spec H]%filter_In). exists past, between.
    now rewrite andb_true_iff, negb_true_iff, <- not_true_iff_false, knows_informed in H.
  - intros (past & between & -> & H). exists (x, now (track past)).
    rewrite filter_In, log_spec, andb_true_iff, negb_true_iff, <- not_true_iff_false, knows_informed. eauto 6.
Qed.

Lemma reports_snoc run e :
  reports (run ++ [e]) =
  reports run ++ match e with Access y => map (fun x => (x, y)) (rivals (track run) y) | Barrier _ _ => [] end.
Proof. unfold reports. rewrite track_snoc. destruct e; simpl; auto using app_nil_r. Qed.

Theorem no_reports_iff_race_free run : reports run = [] <-> race_free run.
Proof.
  induction run as [| e run IH] using rev_ind; [easy |].
  rewrite reports_snoc, race_free_snoc, <- IH. split.
  - intros [Hquiet Hnew]%app_eq_nil. split; auto.
    intros past [x |] between Hrun Hclash; destruct e as [y |]; try contradiction.
    destruct (involves_dec (Access y) (informed [agent x] between)) as [| Hnot]; auto.
    rewrite involves_access in Hnot. apply map_eq_nil in Hnew.
    destruct (@in_nil _ x). rewrite <- Hnew. apply rivals_spec. eauto.
  - intros [-> Hall]. destruct e as [y |]; auto.
    destruct (rivals (track run) y) as [| x] eqn:Hrivals; auto.
    assert (In x (rivals (track run) y)) as (past & between & Hrun & Hconflict & [])%rivals_spec
      by (rewrite Hrivals; now left).
    now apply involves_access, (Hall past (Access x)).
Qed.

(** Up to the later access of the first report, a schedule has no race. *)
Lemma first_report run x y : hd_error (reports run) = Some (x, y) ->
  exists before rest, run = before ++ Access y :: rest /\ race_free before /\ In x (rivals (track before) y).
Proof.
  induction run as [| e run IH] using rev_ind; [discriminate |].
  rewrite reports_snoc. destruct (reports run) eqn:Hquiet; simpl.
  - destruct e as [z |]; [| discriminate]. destruct (rivals (track run) z) eqn:Hrivals; [discriminate |].
    intros [= -> ->]. exists run, []. rewrite <- no_reports_iff_race_free, Hrivals. simpl. auto.
  - intros (before & rest & -> & H)%IH. exists before, (rest ++ [e]). now rewrite <- app_assoc.
Qed.
