package integration

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"dblock.dev/dblock/api/v1alpha1"
)

// fromYAML returns a DBLock as a user would write it, which Go's types can't always say.
func (e *env) fromYAML(spec string) *unstructured.Unstructured {
	var lock unstructured.Unstructured
	manifest := "{apiVersion: dblock.dev/v1alpha1, kind: DBLock, metadata: {generateName: lock-}, spec: {" + spec + "}}"
	e.must(yaml.Unmarshal([]byte(manifest), &lock))
	return &lock
}

func mutexList(n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("{name: m%d}", i)
	}
	return "mutexes: [" + strings.Join(names, ",") + "]"
}

func (e *env) wantRefusal(input string, err error, field string) {
	e.Helper()
	if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), field) {
		e.Errorf("%s: want a refusal that names %s, got %v", input, field, err)
	}
}

func TestBadSpecsAreRefused(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for _, tc := range []struct{ spec, field string }{
		{"mutexes: []", "spec.mutexes"},
		{mutexList(17), "spec.mutexes"},
		{"mutexes: [{name: a}, {name: a}]", "spec.mutexes"},
		{"mutexes: [{name: ''}]", "spec.mutexes[0].name"},
		{"mutexes: [{scope: Global}]", "spec.mutexes[0].name"},
		{"mutexes: [{name: " + strings.Repeat("x", 254) + "}]", "spec.mutexes[0].name"},
		{"mutexes: [{name: a, scope: Cluster}]", "spec.mutexes[0].scope"},
		{"holder: {name: me}", "spec.holder"},
		{"holder: {}, mutexes: [{name: a}]", "spec.holder.name"},
		{"holder: {kind: CronJob, name: me}, mutexes: [{name: a}]", "spec.holder.kind"},
		{"holder: {kind: Job, name: job/migrate}, mutexes: [{name: a}]", "spec.holder.name"},
		{"lockRef: {name: a}", "spec.lockRef"},
		{"holder: {name: me}, lockRef: {name: other/a}", "spec.lockRef.name"},
		{"holder: {name: me}, lockRef: {name: a}, mutexes: [{name: a}]", "spec.mutexes"},
		{"holder: {name: me}, lockRef: {name: a}, database: {secretRef: {name: s}}", "spec.database"},
		{"mutexes: [{name: a, mysql: {}}]", "spec.mutexes[0].mysql.secretRef"},
		{"mutexes: [{name: a, mode: Shared, mysql: {secretRef: {name: s}}}]", "a MySQL lock is exclusive"},
		{"mutexes: [{name: a, limit: 1, mysql: {secretRef: {name: s}}}]", "a MySQL lock is exclusive"},
		{"mutexes: [{name: " + strings.Repeat("x", 65) + ", mysql: {secretRef: {name: s}}}]", "at most 64"},
		{"mutexes: [{name: a, mysql: {secretRef: {name: s}, name: '" + strings.Repeat("x", 64) + "{id}'}}]", "at most 64"},
		{"mutexes: [{name: a😀, mysql: {secretRef: {name: s}}}]", "no emoji"},
		{"database: {}", "spec.database.secretRef"},
		{"database: {secretRef: {name: other/s}}", "spec.database.secretRef.name"},
	} {
		e.wantRefusal(tc.spec, e.client.Create(t.Context(), e.fromYAML(tc.spec)), tc.field)
	}
}

func TestGoodSpecsAreAccepted(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for _, spec := range []string{
		"",
		"mutexes: [{name: " + strings.Repeat("x", 65) + "😀, mysql: {secretRef: {name: s}, name: '" + strings.Repeat("é", 63) + "{id}'}}]",
		mutexList(16),
		`mutexes: [{name: 'deploy-{id}'}, {name: '{"a": 1} {} {7}'}]`,
		"mutexes: [{name: a}, {name: A}, {name: a, scope: Global}, {name: 'any text/at all: 注文'}]",
		"mutexes: [{name: " + strings.Repeat("x", 253) + "}]",
		"holder: {name: 'CI run #42'}, lockRef: {name: a}",
		"holder: {kind: Pod, name: web-0}, mutexes: [{name: a}], database: {secretRef: {name: s}}",
	} {
		lock := e.fromYAML(spec)
		if err := e.client.Create(t.Context(), lock); err != nil {
			t.Errorf("%s: %v", spec, err)
		} else if seen, _, _ := unstructured.NestedInt64(lock.Object, "status", "observedGeneration"); seen != -1 {
			t.Errorf("%s: observedGeneration starts at %d, so Helm and Flux would not wait", spec, seen)
		}
	}
}

func TestForbiddenEditsAreRefused(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	lock, remote, request := newLock("lock"), withSecret(newLock("remote"), "a"), newRequest("request", orders)
	e.create(lock, remote, request)
	for _, tc := range []struct {
		object      *v1alpha1.DBLock
		spec, field string
	}{
		{lock, `{"database": {"secretRef": {"name": "a"}}}`, "spec.database"},
		{lock, `{"holder": {"name": "me"}, "mutexes": [{"name": "a"}]}`, "spec.holder"},
		{remote, `{"database": {"secretRef": {"name": "b"}}}`, "spec.database"},
		{remote, `{"database": null}`, "spec.database"},
		{remote, `null`, "spec.database"},
		{request, `{"mutexes": [{"name": "other"}]}`, "spec.holder"},
		{request, `{"holder": {"name": "other"}}`, "spec.holder"},
		{request, `{"holder": null}`, "spec.holder"},
		{request, `null`, "spec.holder"},
	} {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": `+tc.spec+`}`))
		e.wantRefusal(tc.object.Name+" "+tc.spec, e.client.Patch(t.Context(), tc.object, patch), tc.field)
	}
}
