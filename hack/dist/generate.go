package main

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/yaml"
)

// A template is a file of the chart that is made from a directory of config/.
type template struct {
	name, source string
	render       func(resmap.ResMap) (string, error)
}

var templates = []template{
	{"crd.yaml", "crd", renderCRD},
	{"admission.yaml", "admission", render},
	{"mutating.yaml", "mutating/v1", renderMutating},
}

func notice(source string) string {
	return "Generated from config/" + source + " by make generate. DO NOT EDIT."
}

// generate writes, under out, the files that are derived from root's config/.
// controller-gen must have written the CRD there.
func generate(root, out string) error {
	if err := boundIntegers(filepath.Join(out, "config", "crd", "dblock.dev_dblocks.yaml")); err != nil {
		return err
	}
	// The chart's copy of the policies is made from root, where make generate has then written this one.
	policy, err := keysPolicy()
	if err == nil {
		err = write(out, "admission/keys.yaml", policy)
	}
	if err != nil {
		return err
	}
	alerts, err := os.ReadFile(filepath.Join(root, "config", "monitoring", "alerts.yaml"))
	if err != nil {
		return err
	}
	dashboard, err := os.ReadFile(filepath.Join(root, "config", "monitoring", "dashboard.json"))
	if err != nil {
		return err
	}
	rules, err := roles(root)
	if err != nil {
		return err
	}
	header := "# " + notice("monitoring/alerts.yaml") + "\n"
	files := map[string]string{
		"monitoring/prometheus_rule.yaml": header + ruleHead + lineStart.ReplaceAllString(string(alerts), "  $0"),
		// A chart can read no file outside itself.
		"chart/generated/alerts.yaml":    header + string(alerts),
		"chart/generated/dashboard.json": string(dashboard),
		"chart/generated/roles.yaml":     rules,
	}
	for _, t := range templates {
		objects, err := kustomize(root, t.source)
		if err != nil {
			return err
		}
		text, err := t.render(objects)
		if err != nil {
			return err
		}
		files["chart/templates/generated/"+t.name] = "{{/* " + notice(t.source) + " */}}\n" + text
	}

	for name, text := range files {
		if err := write(out, name, text); err != nil {
			return err
		}
	}
	return nil
}

// write makes a file under out's config/.
func write(out, name, text string) error {
	path := filepath.Join(out, "config", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

const ruleHead = `apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dblock
spec:
`

var lineStart = regexp.MustCompile(`(?m)^.`)

var toTemplate = strings.NewReplacer(
	"{{", `{{ "{{" }}`,
	"\nmetadata:\n", "\nmetadata:\n  "+`{{ include "dblock.labels" (list $) }}`+"\n",
)

// render is for objects with no namespace and no labels of their own.
func render(objects resmap.ResMap) (string, error) {
	text, err := objects.AsYaml()
	return toTemplate.Replace(string(text)), err
}

// keepCRD tells Helm and Argo CD to leave the CRD, since every DBLock would go with it.
var keepCRD = map[string]string{
	"helm.sh/resource-policy":         "keep",
	"argocd.argoproj.io/sync-options": "Delete=false,Prune=false",
}

// renderCRD makes the CRD a template, because Helm never upgrades what is in crds/.
func renderCRD(objects resmap.ResMap) (string, error) {
	for _, crd := range objects.Resources() {
		annotations := crd.GetAnnotations()
		maps.Copy(annotations, keepCRD)
		if err := crd.SetAnnotations(annotations); err != nil {
			return "", err
		}
	}
	text, err := render(objects)
	return `{{- if include "dblock.unlessFalse" (.Values.crds).enabled }}` + "\n" + text + "{{- end }}\n", err
}

// roles gives the chart the rules of config/rbac, by the name of each role.
func roles(root string) (string, error) {
	objects, err := kustomize(root, "rbac")
	if err != nil {
		return "", err
	}
	byName := map[string]*resource.Resource{}
	for _, object := range objects.Resources() {
		if strings.HasSuffix(object.GetKind(), "Role") {
			byName[object.GetName()] = object
		}
	}
	text, err := yaml.Marshal(byName)
	return "# " + notice("rbac") + "\n" + string(text), err
}

func renderMutating(objects resmap.ResMap) (string, error) {
	text, err := render(objects)
	text = strings.ReplaceAll(text, "apiVersion: admissionregistration.k8s.io/v1\n", "apiVersion: {{ $version }}\n")
	return `{{- $version := include "dblock.mutatingVersion" . }}` + "\n{{- if $version }}\n" + text + "{{- end }}\n", err
}
