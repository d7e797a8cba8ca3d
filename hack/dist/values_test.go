package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// everything turns on each object that the chart can make.
var everything = []string{servesV1, "--set=postgresql.enabled=true,podDisruptionBudget.enabled=true,networkPolicy.enabled=true",
	"--set=monitoring.prometheusOperator=true,monitoring.dashboard=true,namespaces={shop}"}

func typed[T any](t *testing.T, all objects, key string) (object T) {
	t.Helper()
	if all[key] == nil {
		t.Fatalf("no %s among %q", key, slices.Sorted(maps.Keys(all)))
	}
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[key].Object, &object, true))
	return object
}

func TestEveryValueTakesEffect(t *testing.T) {
	all := rendered(t, chart, "--values=testdata/values.yaml")
	want := kustomized(t, "default").deployment(t)
	must(t, yaml.UnmarshalStrict([]byte(`
replicas: 3
template:
  metadata: {labels: {tier: system}, annotations: {team: storage, dblock.dev/database-secret: locks-app}}
  spec:
    serviceAccountName: locks
    securityContext: {fsGroup: 7}
    topologySpreadConstraints: [{topologyKey: zone, maxSkew: 2}]
    volumes: [{name: ca, configMap: {name: ca}}]
    imagePullSecrets: [{name: pull}]
    priorityClassName: urgent
    nodeSelector: {pool: system}
    tolerations: [{key: dedicated, operator: Exists}]
    affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
`), &want.Spec))
	container := &want.Spec.Template.Spec.Containers[0]
	must(t, yaml.UnmarshalStrict([]byte(`
image: localhost:5000/dblock:v1
imagePullPolicy: Always
resources: {limits: {memory: 2Gi}}
securityContext: {runAsUser: 7}
volumeMounts: [{name: ca, mountPath: /ca}]
`), container))
	container.Args = append(container.Args, "--database-secret-key=fqdn-uri", "--database-host=pg", "--database-port=6432", "--database-name=locks",
		"--require-database", "--cluster-name=east: 1", "--namespaces=shop,blog", "--global-namespaces=*",
		"--max-claims-per-namespace=1000000", "--v=2", "--leader-elect=true")
	container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == "GOGC" || v.Name == "GOMEMLIMIT" })
	container.Env = append(container.Env, []corev1.EnvVar{{Name: "GOGC", Value: "100"}, {Name: "GOMEMLIMIT", Value: "1800MiB"}, {Name: "TZ", Value: "UTC"}}...)
	want.Spec.Template.Spec.Containers = append(want.Spec.Template.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy:1"})
	wantEqual(t, "the account's annotations", all["ServiceAccount/locks"].GetAnnotations(), map[string]string{"role": "locks"})
	wantEqual(t, "the Deployment", all.deployment(t), want)
	for _, key := range []string{"ServiceMonitor/dblock", "PrometheusRule/dblock"} {
		wantEqual(t, "the labels of "+key, all[key].GetLabels(), map[string]string{"release": "prometheus"})
	}

	args := rendered(t, chart, "--set=maxClaimsPerNamespace=0").deployment(t).Spec.Template.Spec.Containers[0].Args
	if !slices.Contains(args, "--max-claims-per-namespace=0") {
		t.Errorf("with no cap on claims, the arguments are %q", args)
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	for value, mention := range map[string]string{
		"replica=1":             "replica",
		"replicas=-1":           "replicas",
		"image.tag=v1":          "image",
		"namespaces=shop":       "namespaces",
		"database.secretName=":  "secretName",
		"database.url=x":        "url",
		"database.port=70000":   "port",
		"nameOverride=My Locks": "nameOverride",
		"postgresql.replicas=2": "replicas",
	} {
		_, err := helm(t, "template", chart, "--set", value)
		if _, complaint, _ := strings.Cut(fmt.Sprint(err), "schema"); !strings.Contains(complaint, mention) {
			t.Errorf("--set %s: got %v, want the schema to refuse %s", value, err, mention)
		}
	}
}

func TestTheChartRefusesTwoDatabases(t *testing.T) {
	if _, err := helm(t, "template", chart, "--set=postgresql.enabled=true,database.secretName=mine"); !strings.Contains(fmt.Sprint(err), "one or the other") {
		t.Errorf("got %v, want a refusal", err)
	}
}

// With --reuse-values, Helm takes the values.yaml of the chart that was installed.
func TestAnOlderChartsValuesAreRefusedWithTheCure(t *testing.T) {
	const older = `{image: dblock, replicas: 2, crds: {enabled: true}, database: {secretName: dblock-database, secretKey: uri, optional: true}, monitoring: {}}`
	reused := t.TempDir()
	must(t, os.CopyFS(reused, os.DirFS(chart)))
	must(t, os.WriteFile(filepath.Join(reused, "values.yaml"), []byte(older), 0o644))
	if _, err := helm(t, "template", reused); !strings.Contains(fmt.Sprint(err), "--reset-then-reuse-values") {
		t.Errorf("got %v, want a refusal that names the flag", err)
	}
}

func TestNullMeansTheDefault(t *testing.T) {
	const withPostgreSQL = "--set=postgresql.enabled=true,postgresql.existingSecret=mine"
	for _, tc := range []struct{ base, nulls string }{
		{servesV1, "postgresql crds rbac serviceAccount podDisruptionBudget networkPolicy namespaces podAnnotations podLabels commonLabels extraEnv"},
		{withPostgreSQL, "postgresql.image postgresql.size crds.enabled rbac.create serviceAccount.create"},
	} {
		set := "--set=" + strings.ReplaceAll(tc.nulls, " ", "=null,") + "=null"
		wantEqual(t, "the objects with "+set, rendered(t, chart, tc.base, set), rendered(t, chart, tc.base))
	}
}

func TestNamesAndLabelsReachEveryObject(t *testing.T) {
	all := rendered(t, chart, append(everything, "--set=nameOverride=locks,fullnameOverride=platform,commonLabels.team=storage",
		`--set=podLabels.app\.kubernetes\.io/name=other`)...)
	for key, object := range all {
		shared := strings.Contains(key, "AdmissionPolicy") || object.GetKind() == "CustomResourceDefinition"
		if object.GetLabels()["team"] != "storage" || !shared && !strings.HasPrefix(object.GetName(), "platform") {
			t.Errorf("%s has the labels %v", key, object.GetLabels())
		}
	}
	controller := typed[appsv1.Deployment](t, all, "Deployment/platform-controller").Spec.Template
	wantEqual(t, "the pods' labels", controller.Labels, map[string]string{"app.kubernetes.io/name": "locks-controller", "team": "storage"})
	wantEqual(t, "the account", controller.Spec.ServiceAccountName, "platform-controller")

	policy := typed[networkingv1.NetworkPolicy](t, all, "NetworkPolicy/platform-postgresql").Spec
	database := typed[appsv1.StatefulSet](t, all, "StatefulSet/platform-postgresql").Spec
	wantEqual(t, "what the database's policy covers", &policy.PodSelector, database.Selector)
	wantEqual(t, "who may reach the database", policy.Ingress[0].From, []networkingv1.NetworkPolicyPeer{
		{PodSelector: typed[appsv1.Deployment](t, all, "Deployment/platform-controller").Spec.Selector}})
}

func TestPartsCanBeLeftOut(t *testing.T) {
	for key, object := range rendered(t, chart, "--set=crds.enabled=false,rbac.create=false,serviceAccount.create=false,postgresql.enabled=true,postgresql.existingSecret=mine") {
		if kind := object.GetKind(); strings.Contains(kind, "Role") || slices.Contains([]string{"CustomResourceDefinition", "ServiceAccount", "Secret"}, kind) {
			t.Errorf("the chart still has %s", key)
		}
	}
}

func TestNamespacesAreReadAsTheFlagIs(t *testing.T) {
	wantEqual(t, "the objects with *", rendered(t, chart, "--set=namespaces={shop,*}"), rendered(t, chart))
	all := rendered(t, chart, `--set-json=namespaces=["shop, 123", "shop"]`)
	wantEqual(t, "the objects", all, rendered(t, chart, `--set-json=namespaces=["shop", "123"]`))
	wantEqual(t, "the second Role's namespace", typed[rbacv1.Role](t, all, "Role/dblock-controller in 123").Namespace, "123")
}

// OpenShift chooses the user itself.
func TestSecurityContextsCanBeSetToNull(t *testing.T) {
	all := rendered(t, chart, "--set=podSecurityContext=null,postgresql.enabled=true,postgresql.podSecurityContext=null")
	for _, pod := range []corev1.PodSpec{all.deployment(t).Spec.Template.Spec, typed[appsv1.StatefulSet](t, all, "StatefulSet/dblock-postgresql").Spec.Template.Spec} {
		if pod.SecurityContext != nil || pod.Containers[0].SecurityContext == nil {
			t.Errorf("the pod has the context %v and its container %v, want only the container's", pod.SecurityContext, pod.Containers[0].SecurityContext)
		}
	}
}

func TestAProxyCanOutliveTheController(t *testing.T) {
	pod := rendered(t, chart, `--set-json=extraContainers=[{"name": "proxy", "restartPolicy": "Always"}, {"name": "logs"}]`).deployment(t).Spec.Template.Spec
	wantEqual(t, "the sidecars", pod.InitContainers, []corev1.Container{{Name: "proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}})
	wantEqual(t, "the other containers", pod.Containers[1:], []corev1.Container{{Name: "logs"}})
}
