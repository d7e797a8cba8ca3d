package controllers

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/controllers/database"
	"dblock.dev/dblock/pglock/ledger"
)

// lostPod reports whether a pod runs on a grant that row, which may be nil, doesn't
// show: the ledger has lost commits, or is not the one that made the grant.
func lostPod(pod *corev1.Pod, s *stamp, row *ledger.Row) bool {
	return s != nil && s.Token != 0 && !terminal(pod) && lifeOf(pod, nodeFine) == lifeMayRun && !row.HasPod(string(pod.UID))
}

// lostRequest is lostPod for a request.
func lostRequest(request *v1alpha1.DBLock, s *stamp, row *ledger.Row) bool {
	return s != nil && request.Status.Phase == v1alpha1.PhaseAcquired && !row.Granted()
}

// Square implements [database.Listener]. It reads live, since the cache may not
// show a pod that was admitted just before the ledger lost it.
func (c *controller) Square(ctx context.Context, db database.Ref, member *ledger.Member) error {
	namespaces := c.options.Namespaces
	if !db.Own() || len(namespaces) == 0 {
		namespaces = []string{db.Namespace}
	}
	for _, namespace := range namespaces {
		err := eachLive(ctx, c, &corev1.PodList{}, func(pod *corev1.Pod) error { return c.reassertPod(ctx, db, member, pod) },
			client.InNamespace(namespace), client.HasLabels{v1alpha1.LabelLock}, client.MatchingFieldsSelector{Selector: unfinished})
		if err == nil {
			err = eachLive(ctx, c, &v1alpha1.DBLockList{}, func(l *v1alpha1.DBLock) error { return c.reassertRequest(ctx, db, member, l) },
				client.InNamespace(namespace))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reassertPod puts back the hold of a pod that was just read live, if it is lost.
func (c *controller) reassertPod(ctx context.Context, db database.Ref, member *ledger.Member, pod *corev1.Pod) error {
	s := admissionOf(pod)
	if s == nil || s.database() != db {
		return nil
	}
	row := member.Lookup(s.Claim.Ref)
	if !lostPod(pod, s, row) {
		return nil
	}
	records := []ledger.Pod{{UID: string(pod.UID), Name: pod.Name}}
	if row != nil {
		records = slices.Concat(row.Pods, records)
	}
	return c.reassert(ctx, member, *s, records)
}

// reassertRequest is reassertPod for a request.
func (c *controller) reassertRequest(ctx context.Context, db database.Ref, member *ledger.Member, request *v1alpha1.DBLock) error {
	s := stampOf(request)
	if s == nil || s.database() != db || s.Claim.Ref != refTo(ledger.KindRequest, request) || !lostRequest(request, s, member.Lookup(s.Claim.Ref)) {
		return nil
	}
	s.Token = request.Status.Token
	return c.reassert(ctx, member, *s, nil)
}

// reassert trusts a stamp no further than its namespace could have asked for.
// One that was tampered with is passed over, so that it holds up nobody else.
func (c *controller) reassert(ctx context.Context, member *ledger.Member, s stamp, pods []ledger.Pod) error {
	log := c.log.WithValues("namespace", s.Claim.Namespace, "holder", s.Claim.Holder, "token", s.Token)
	if count := len(s.Claim.Mutexes); count < 1 || count > v1alpha1.MaxMutexes || tenancy(c.options.GlobalNamespaces).check(s.Claim, s.database()) != nil {
		log.Info("Ignoring a stamp that its namespace may not use")
		return nil
	}
	err := member.Reassert(ctx, s.Claim, s.Token, pods)
	// Classes 22, 23 and 54 are bad data, broken constraints and oversized values.
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && slices.ContainsFunc([]string{"22", "23", "54"},
		func(class string) bool { return strings.HasPrefix(pgErr.Code, class) }) {
		log.Info("Ignoring a stamp that the ledger refuses", "sqlstate", pgErr.Code)
		return nil
	}
	if err == nil {
		log.Info("Re-asserted a hold that the ledger lacked", "grantedBy", s.Ledger, "ledger", member.LedgerID())
	}
	return err
}

var unfinished = fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")
