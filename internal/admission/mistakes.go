package admission

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"dblock.dev/dblock/api/v1alpha1"
)

var ours = regexp.MustCompile(Ours)

// Mistakes explains each label and annotation of an object that is meant for dblock, and does nothing where it stands or can't be read.
func Mistakes(kind Kind, object *unstructured.Unstructured) (messages []string) {
	pod := read(object, kind.Metadata[0])
	if kind.Kind == "DBLock" {
		// A DBLock may have its own name in those labels, as when kustomize labels everything.
		pod = values{v1alpha1.Label: {v1alpha1.LabelLock: object.GetName(), v1alpha1.LabelElect: object.GetName()}}
	}
	for i, metadata := range kind.Metadata {
		own := read(object, metadata)
		places := placesOf(object, metadata, own, pod)
		for _, its := range []v1alpha1.KeyType{v1alpha1.Label, v1alpha1.Annotation} {
			for _, name := range slices.Sorted(maps.Keys(own[its])) {
				if !ours.MatchString(strings.ToLower(name)) {
					continue
				}
				key, known := find(its, name)
				counts := len(key.Places) == 0 || slices.ContainsFunc(key.Places, func(p v1alpha1.Place) bool { return slices.Contains(places, p) })
				podsValue, onPod := pod[its][name]
				repeats := (i > 0 || kind.Kind == "DBLock") && onPod && podsValue == own[its][name]
				copied := its == v1alpha1.Annotation && len(object.GetOwnerReferences()) > 0
				if !known || !counts && !repeats && !copied {
					messages = append(messages, fmt.Sprintf("the %s %s in %s does nothing. %s", its, name, metadata.Path, advice(kind, i, its, name)))
				}
			}
		}
		messages = append(messages, unreadable(kind, own[v1alpha1.Annotation])...)
	}
	return messages
}

func unreadable(kind Kind, annotations map[string]string) (messages []string) {
	for _, value := range Values() {
		text, ok := annotations[value.Annotation]
		// Argo fills in its expressions, and the result is checked on the pod.
		if !ok || kind.Group == "argoproj.io" && strings.Contains(text, "{{") {
			continue
		}
		text = strings.TrimSpace(text)
		_, err := strconv.ParseInt(text, 10, 32)
		if !regexp.MustCompile(value.Pattern).MatchString(text) || value.Int32 && err != nil {
			messages = append(messages, fmt.Sprintf("the annotation %s must be %s", value.Annotation, value.Must))
		}
	}
	return messages
}

// FromTemplate reports a pod or a Job that one of Kubernetes' own controllers has made from its owner's template.
// kubectl create job --from gives a Job an owner too, but that Job may have been edited on its way.
func FromTemplate(object *unstructured.Unstructured) bool {
	return object.GetAnnotations()["cronjob.kubernetes.io/instantiate"] != "manual" &&
		slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
			return owner.APIVersion == "batch/v1" || owner.APIVersion == "apps/v1"
		})
}

// values are the labels and annotations of one Metadata.
type values map[v1alpha1.KeyType]map[string]string

// read takes what is missing, or of another shape, for empty.
func read(object *unstructured.Unstructured, metadata Metadata) values {
	query := jsonpath.New(metadata.Path)
	_ = query.Parse("{." + metadata.Path + "}")
	found, err := query.FindResults(object.Object)
	if err != nil || len(found[0]) == 0 {
		return nil
	}
	part := unstructured.Unstructured{Object: map[string]any{"metadata": found[0][0].Interface()}}
	return values{v1alpha1.Label: part.GetLabels(), v1alpha1.Annotation: part.GetAnnotations()}
}

func placesOf(object *unstructured.Unstructured, metadata Metadata, own, pod values) []v1alpha1.Place {
	if metadata.Of == "DBLock" {
		if _, request, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "holder"); request {
			return []v1alpha1.Place{v1alpha1.OnRequest}
		}
		return []v1alpha1.Place{v1alpha1.OnLock}
	}
	places := slices.Clone(metadata.Places)
	_, locked := pod[v1alpha1.Label][v1alpha1.LabelLock]
	_, elects := pod[v1alpha1.Label][v1alpha1.LabelElect]
	if metadata.Of == "Pod" && (locked || elects) {
		places = append(places, v1alpha1.OnLockedPod)
	}
	for _, from := range []values{own, pod} {
		holdFor, _, _ := strings.Cut(strings.TrimSpace(from[v1alpha1.Annotation][v1alpha1.AnnotationHoldFor]), ".")
		if strings.EqualFold(holdFor, metadata.Of) {
			places = append(places, v1alpha1.OnRunOwner)
		}
	}
	return places
}

func find(its v1alpha1.KeyType, name string) (v1alpha1.Key, bool) {
	if strings.HasPrefix(name, v1alpha1.AnnotationRunPrefix) {
		name = v1alpha1.AnnotationRunPrefix
	}
	return first(func(key v1alpha1.Key) bool { return key.Type == its && key.Name == name })
}

func first(match func(v1alpha1.Key) bool) (v1alpha1.Key, bool) {
	keys := v1alpha1.Keys()
	if i := slices.IndexFunc(keys, match); i >= 0 {
		return keys[i], true
	}
	return v1alpha1.Key{}, false
}

// advice is for a mistake in kind.Metadata[i].
func advice(kind Kind, i int, its v1alpha1.KeyType, name string) string {
	if key, known := find(its, name); known {
		if i > 0 && (slices.Contains(key.Places, v1alpha1.OnPod) || slices.Contains(key.Places, v1alpha1.OnLockedPod)) {
			return fmt.Sprintf("Move it to %s.%ss, or remove it", kind.Metadata[0].Path, its)
		}
		return "It goes on " + where(key)
	}
	typed := strings.ToLower(path.Base(name))
	meant, ok := first(func(key v1alpha1.Key) bool { return key.Name == "dblock.dev/"+typed })
	if !ok {
		meant, ok = first(func(key v1alpha1.Key) bool { return key.Like != "" && regexp.MustCompile(key.Like).MatchString(typed) })
	}
	if ok && len(meant.Places) > 0 {
		return fmt.Sprintf("Did you mean the %s %s? It goes on %s", meant.Type, meant.Name, where(meant))
	}
	return NoSuchKey
}

// NoSuchKey is the advice for a key that is like none of dblock's.
const NoSuchKey = "Remove it. The terms of a lock are fields of its DBLock: see kubectl explain dblock.spec"

// where lists a key's places, for a message.
func where(key v1alpha1.Key) string {
	var places []string
	for _, place := range key.Places {
		places = append(places, string(place))
	}
	return strings.Join(places, ", or on ")
}
