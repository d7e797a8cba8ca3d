package v1alpha1

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
)

// The API server may have stored what these types can't hold: an integer from before the
// CRD had bounds, or a time that Go doesn't parse. An error would fail the whole list
// or watch that the object came in, so decoding leaves such values out, and records them.

// UnreadableSpec describes a stored spec that has values which DBLockSpec can't hold.
type UnreadableSpec struct {
	// Values names them, as in "spec.maxHoldSeconds: 9999999999".
	Values string `json:"-"`
	// JSON is the whole spec, as it is stored.
	JSON string `json:"-"`
}

// These have the same fields, and none of the methods below.
type (
	plainSpec   DBLockSpec
	plainStatus DBLockStatus
)

// UnmarshalJSON reads all that it can, and sets Unreadable if that is not everything.
func (s *DBLockSpec) UnmarshalJSON(text []byte) error {
	values, err := readWhatFits(text, "spec", (*plainSpec)(s))
	s.Unreadable = nil
	if values != "" {
		s.Unreadable = &UnreadableSpec{Values: values, JSON: string(text)}
	}
	return err
}

// MarshalJSON writes an unreadable spec back as it was stored, so that an update loses none
// of it. It refuses one that has been changed, unless Unreadable was set to nil.
func (s DBLockSpec) MarshalJSON() ([]byte, error) {
	if s.Unreadable == nil {
		return json.Marshal(plainSpec(s))
	}
	text := []byte(s.Unreadable.JSON)
	var stored DBLockSpec
	if err := stored.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(s, stored) {
		return nil, fmt.Errorf("the change would drop what could not be read (%s): correct that too, and set Spec.Unreadable to nil", s.Unreadable.Values)
	}
	return text, nil
}

// UnmarshalJSON reads all that it can, and sets Unreadable if that is not everything.
func (s *DBLockStatus) UnmarshalJSON(text []byte) (err error) {
	s.Unreadable, err = readWhatFits(text, "status", (*plainStatus)(s))
	return err
}

// readWhatFits decodes the JSON at a path, and names the values that it had to leave out.
func readWhatFits[T any](text []byte, path string, into *T) (string, error) {
	if json.Unmarshal(text, into) == nil {
		return "", nil
	}
	var whole any
	if err := json.Unmarshal(text, &whole); err != nil {
		return "", err
	}
	rest, dropped := prune(whole, path, func(value any) bool { return convert(value, new(T)) == nil })
	*into = *new(T)
	return strings.Join(dropped, ", "), convert(rest, into)
}

func convert(value, into any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// prune returns a value without the smallest parts of it that don't fit, and names those.
// fits reports whether a value could be decoded in this one's place.
func prune(value any, path string, fits func(any) bool) (rest any, dropped []string) {
	if fits(value) {
		return value, nil
	}
	var more []string
	wantsObject := fits(map[string]any{})
	if fields, ok := value.(map[string]any); ok && wantsObject {
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			fields[name], more = prune(fields[name], path+"."+name, func(field any) bool { return fits(map[string]any{name: field}) })
			dropped = append(dropped, more...)
		}
		return fields, dropped
	}
	if items, ok := value.([]any); ok && fits([]any{}) {
		for i := range items {
			items[i], more = prune(items[i], fmt.Sprintf("%s[%d]", path, i), func(item any) bool { return fits([]any{item}) })
			dropped = append(dropped, more...)
		}
		return items, dropped
	}
	if wantsObject {
		// Keep an empty object: without spec.holder, for one, a request would turn into a lock.
		rest = map[string]any{}
	}
	text, _ := json.Marshal(value)
	return rest, []string{fmt.Sprintf("%s: %.40s", path, text)}
}
