package pglock

import "slices"

// Want is a key and the mode to lock it in.
type Want struct {
	Key Key
	// Shared admits other shared holders. The default is exclusive.
	Shared bool
}

// normalize sorts wants by key and keeps each key once, in its stricter mode.
func normalize(wants []Want) []Want {
	sorted := slices.Clone(wants)
	slices.SortFunc(sorted, func(a, b Want) int { return a.Key.Compare(b.Key) })
	unique := sorted[:0]
	for _, want := range sorted {
		if last := len(unique) - 1; last >= 0 && unique[last].Key == want.Key {
			unique[last].Shared = unique[last].Shared && want.Shared
		} else {
			unique = append(unique, want)
		}
	}
	return unique
}

// function returns the name of an advisory lock function's variant for the mode.
func (w Want) function(name string) string {
	if w.Shared {
		return name + "_shared"
	}
	return name
}

// call returns a call of that function, whose parameters are the key.
func (w Want) call(name string) string {
	if w.Key.pair {
		return w.function(name) + "($1::int, $2::int)"
	}
	return w.function(name) + "($1::bigint)"
}

// args returns the values of those parameters.
func (w Want) args() []any {
	if class, id, ok := w.Key.Pair(); ok {
		return []any{class, id}
	}
	return []any{w.Key.value}
}
