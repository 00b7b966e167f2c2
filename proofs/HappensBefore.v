(** Happens-before on a list of events, and the reorderings that keep it free of races. *)

From Coq Require Import Permutation.
From Volta Require Export Model.

Lemma member_spec t group : reflect (In t group) (member t group).
Proof.
  apply iff_reflect. unfold member. rewrite existsb_exists. split.
  - exists t. auto using Nat.eqb_refl.
  - intros (u & Hu & ->%Nat.eqb_eq). exact Hu.
Qed.

Definition involves (e : event) (group : list thread) : Prop := exists t, In t (movers e) /\ In t group.

Lemma involves_dec e group : {involves e group} + {~ involves e group}.
Proof.
  destruct (Exists_dec (fun t => In t group) (movers e) (fun t => in_dec Nat.eq_dec t group)) as [H | H];
    rewrite Exists_exists in H; auto.
Qed.

Lemma involves_access x group : involves (Access x) group <-> In (agent x) group.
Proof. split; [intros (t & [<- | []] & H) | exists (agent x)]; simpl; auto. Qed.

Definition apart (d e : event) : Prop := ~ involves e (movers d).

Lemma apart_sym d e : apart d e -> apart e d.
Proof. unfold apart, involves. firstorder. Qed.

Definition clash (d e : event) : Prop :=
  match d, e with Access x, Access y => conflict x y = true | _, _ => False end.

Lemma conflict_spec x y : conflict x y = true <-> cell x = cell y /\ (writes x = true \/ writes y = true).
Proof. unfold conflict. now rewrite andb_true_iff, orb_true_iff, Nat.eqb_eq. Qed.

Lemma clash_sym d e : clash d e -> clash e d.
Proof. destruct d, e; simpl; auto. rewrite !conflict_spec. intuition. Qed.

(** * Who knows of an event

    An event is known to its own threads, and a thread that knows of it tells all that it meets. So [d] happens before
    [e], with [between] in between, when [e] involves [informed (movers d) between]. *)

Definition tell (group : list thread) (e : event) : list thread :=
  if involves_dec e group then movers e ++ group else group.

Definition informed (group : list thread) (between : list event) : list thread := fold_left tell between group.

Lemma in_tell t group e : In t (tell group e) <-> In t group \/ In t (movers e) /\ involves e group.
Proof. unfold tell. destruct (involves_dec e group); rewrite ?in_app_iff; tauto. Qed.

Lemma tell_grows group e : incl group (tell group e).
Proof. intros t. rewrite in_tell. auto. Qed.

Lemma informed_grows run : forall group, incl group (informed group run).
Proof. induction run; intros; simpl; eauto using incl_refl, incl_tran, tell_grows. Qed.

Lemma informed_snoc group run e : informed group (run ++ [e]) = tell (informed group run) e.
Proof. apply fold_left_app. Qed.

Lemma involves_tell d e group : apart d e -> involves e (tell group d) <-> involves e group.
Proof. unfold apart, involves at 2. setoid_rewrite in_tell. unfold involves. firstorder. Qed.

(** * Race freedom *)

(** [d], which [group] knows of at first, happens before each event of [run] that it clashes with. *)
Fixpoint precedes (d : event) (group : list thread) (run : list event) : Prop :=
  match run with
  | [] => True
  | e :: rest => (clash d e -> involves e group) /\ precedes d (tell group e) rest
  end.

Fixpoint race_free (run : list event) : Prop :=
  match run with
  | [] => True
  | d :: rest => precedes d (movers d) rest /\ race_free rest
  end.

Lemma precedes_mono d run : forall group wider, incl group wider -> precedes d group run -> precedes d wider run.
Proof.
  induction run as [| e run IH]; simpl; auto. intros group wider Hsub [He Hrest].
  assert (involves e group -> involves e wider) by (intros (t & ? & ?); exists t; auto).
  split; auto. apply (IH (tell group e)); auto.
  intros t. rewrite !in_tell. intuition.
Qed.

Lemma precedes_app d run more : forall group,
  precedes d group (run ++ more) <-> precedes d group run /\ precedes d (informed group run) more.
Proof. induction run as [| e run IH]; intros; simpl; rewrite ?IH; tauto. Qed.

Lemma race_free_prefix run more : race_free (run ++ more) -> race_free run.
Proof. induction run; simpl; rewrite ?precedes_app; tauto. Qed.

Lemma race_free_suffix run more : race_free (run ++ more) -> race_free more.
Proof. induction run; simpl; tauto. Qed.

Lemma race_free_snoc run e :
  race_free (run ++ [e]) <->
  race_free run /\
  forall past d between, run = past ++ d :: between -> clash d e -> involves e (informed (movers d) between).
Proof.
  induction run as [| first run IH]; simpl.
  - intuition. destruct past; discriminate.
  - rewrite IH, precedes_app. simpl. split.
    + intros ((? & ? & _) & ? & Hlater). split; auto.
      intros [| ? past] d between [= -> ->]; eauto.
    + intros ((? & ?) & Hall). repeat split; auto.
      * now apply (Hall []).
      * intros past d between ->. now apply (Hall (first :: past)).
Qed.

Lemma race_free_neighbours d e rest : race_free (d :: e :: rest) -> apart d e -> ~ clash d e.
Proof. simpl. unfold apart. tauto. Qed.

(** * Reordering *)

Inductive reorders : list event -> list event -> Prop :=
| reorders_refl run : reorders run run
| reorders_cons e run run' : reorders run run' -> reorders (e :: run) (e :: run')
| reorders_swap d e run : apart d e -> ~ clash d e -> reorders (d :: e :: run) (e :: d :: run)
| reorders_trans run run' run'' : reorders run run' -> reorders run' run'' -> reorders run run''.

Lemma reorders_permutation run run' : reorders run run' -> Permutation run run'.
Proof. induction 1; eauto using Permutation. Qed.

Lemma reorders_precedes d run run' : reorders run run' -> forall group, precedes d group run -> precedes d group run'.
Proof.
  induction 1 as [| | a b run Hab _ |]; simpl; intros group; [auto | intuition | | auto].
  pose proof (involves_tell a b group Hab). pose proof (involves_tell b a group (apart_sym _ _ Hab)).
  intros (Ha & Hb & Hrest). repeat split; try tauto.
  revert Hrest. apply precedes_mono. intros t. rewrite !in_tell. tauto.
Qed.

Lemma reorders_race_free run run' : reorders run run' -> race_free run -> race_free run'.
Proof.
  induction 1 as [| | d e run Hapart Hclash |]; simpl; [auto | intuition eauto using reorders_precedes | | auto].
  intros ((_ & Hd) & He & Hrest). repeat split; auto.
  - intros ?%clash_sym. contradiction.
  - eauto using precedes_mono, tell_grows.
  - unfold tell in Hd. now destruct (involves_dec e (movers d)).
Qed.
