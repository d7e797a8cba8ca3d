package main

import (
	_ "embed"
	"fmt"
	"strings"
	texttemplate "text/template"

	"dblock.dev/dblock/api/v1alpha1"
	"dblock.dev/dblock/internal/admission"
)

//go:embed keys.yaml.tmpl
var keysTemplate string

// keysPolicy returns config/admission/keys.yaml.
func keysPolicy() (string, error) {
	policy, err := texttemplate.New("keys").Delims("<<", ">>").Funcs(texttemplate.FuncMap{
		// optional turns a JSONPath into CEL that gives no error where a field is missing.
		"optional": strings.NewReplacer(".", ".?", "[", "[?").Replace,
		"list":     celList,
	}).Parse(keysTemplate)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = policy.Execute(&text, struct {
		Keys                                              []v1alpha1.Key
		Kinds                                             []admission.Kind
		Values                                            []admission.Value
		Ours, NoSuchKey                                   string
		OnPod, OnLockedPod, OnRunOwner, OnLock, OnRequest v1alpha1.Place
	}{
		v1alpha1.Keys(), admission.Kinds(), admission.Values(), admission.Ours, admission.NoSuchKey,
		v1alpha1.OnPod, v1alpha1.OnLockedPod, v1alpha1.OnRunOwner, v1alpha1.OnLock, v1alpha1.OnRequest,
	})
	return text.String(), err
}

func celList(places []v1alpha1.Place) string {
	var quoted []string
	for _, place := range places {
		quoted = append(quoted, fmt.Sprintf("'%s'", place))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
