// Package sliceutil has what package slices lacks.
package sliceutil

// Map applies each to every element. It keeps nil apart from empty, as JSON does.
func Map[From, To any](from []From, each func(From) To) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i := range from {
		to[i] = each(from[i])
	}
	return to
}

// OrEmpty keeps a nil slice from becoming SQL's or JSON's null.
func OrEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
