package hold

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/cmd/kubectl-dblock/internal/cluster"
)

// What run sets for its command. The last lists every run that the command is within, as REQUEST=TOKEN.
const (
	variableToken   = "DBLOCK_TOKEN"
	variableRequest = "DBLOCK_REQUEST"
	variableSlot    = "DBLOCK_SLOT"
	variableHolds   = "DBLOCK_HOLDS"
)

// hold is a request's name and its token, which tells it from any other of that name. Zero is unknown.
type hold struct {
	request string
	token   int64
}

// holds come innermost first.
type holds []hold

// enclosingHolds also takes a request that a script has named itself, as after acquire.
func enclosingHolds(getenv func(string) string) (all holds) {
	for entry := range strings.FieldsSeq(getenv(variableHolds)) {
		name, text, _ := strings.Cut(entry, "=")
		if token, err := strconv.ParseInt(text, 10, 64); err == nil {
			all = append(all, hold{name, token})
		}
	}
	named := hold{request: cluster.BareName(strings.TrimSpace(getenv(variableRequest)))}
	if named.request == "" || slices.ContainsFunc(all, func(h hold) bool { return h.request == named.request }) {
		return all
	}
	token, _ := strconv.ParseInt(strings.TrimSpace(getenv(variableToken)), 10, 64)
	if !slices.ContainsFunc(all, func(h hold) bool { return h.token == token }) {
		named.token = token
	}
	return slices.Insert(all, 0, named)
}

// with returns the variables for a command under one more hold.
func (all holds) with(inner hold) []string {
	var entries []string
	for _, h := range slices.Concat(holds{inner}, all) {
		entries = append(entries, fmt.Sprintf("%s=%d", h.request, h.token))
	}
	return []string{fmt.Sprintf("%s=%d", variableToken, inner.token), variableRequest + "=" + inner.request, variableHolds + "=" + strings.Join(entries, " ")}
}

// declare writes on a new request the tokens of the holds that it is made within, so that it passes the waiters which those keep out.
func (all holds) declare(ctx context.Context, c *cluster.Client, request *v1alpha1.DBLock) error {
	var tokens []string
	for _, h := range all[:min(len(all), v1alpha1.MaxWithin)] {
		if h.token == 0 {
			outer, err := c.DBLock(ctx, h.request)
			if client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("can't tell whether %s still holds: %w", variableRequest, err)
			}
			h.token = outer.Status.Token
		}
		if h.token > 0 {
			tokens = append(tokens, strconv.FormatInt(h.token, 10))
		}
	}
	if len(tokens) > 0 {
		request.Annotations[v1alpha1.AnnotationWithin] = strings.Join(tokens, " ")
	}
	return nil
}

// environment returns a command's, under a request that is acquired.
func environment(inherited []string, around holds, request *v1alpha1.DBLock) []string {
	// That of an outer run is a slot of another lock.
	variables := slices.DeleteFunc(inherited, func(variable string) bool { return strings.HasPrefix(variable, variableSlot+"=") })
	if slot := request.Status.Slot; slot != nil {
		variables = append(variables, fmt.Sprintf("%s=%d", variableSlot, *slot))
	}
	return append(variables, around.with(hold{request.Name, request.Status.Token})...)
}

// findOuter returns the enclosing request that has this lock and id now, or nil.
func findOuter(ctx context.Context, c *cluster.Client, around holds, lock *v1alpha1.DBLock, options Options) (*v1alpha1.DBLock, error) {
	for _, h := range around {
		request, err := c.DBLock(ctx, h.request)
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("can't tell whether %s still holds: %w", variableRequest, err)
		}
		if err != nil || !h.covers(request, lock, strings.TrimSpace(options.ID), options.Holder) {
			continue
		}
		if holder := request.Spec.Holder; holder.Kind != v1alpha1.HolderExternal {
			return nil, fmt.Errorf("%s names dblock/%s, whose hold ends with %s %s and would not wait for this command: "+
				"in its pods, run the command as it is; elsewhere, unset %[1]s to wait for a turn", variableRequest, request.Name, holder.Kind, holder.Name)
		}
		return request, nil
	}
	return nil, nil
}

func (h hold) covers(request, lock *v1alpha1.DBLock, id, holder string) bool {
	if request.Status.Phase != v1alpha1.PhaseAcquired || request.DeletionTimestamp != nil || h.token != 0 && h.token != request.Status.Token {
		return false
	}
	if h.token == 0 && holder != "" && holder != request.Spec.Holder.Name {
		// It is a later pipeline's, of the same name.
		return false
	}
	if request.UID == lock.UID {
		// A script was given the request where it expects a lock, as pods are.
		return id == "" || id == idOf(request)
	}
	perID := lock.NeedsID(lock.Spec.Policy) || grantedID(request) != ""
	return isFor(request, lock.Name) && (!perID || id == idOf(request))
}
