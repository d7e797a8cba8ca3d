package main

import (
	"math"
	"os"

	"sigs.k8s.io/yaml"
)

// widestInt64 stands in for math.MaxInt64. A schema's bounds are float64, in which that
// rounds up to a number that no int64 holds, and the API server then refuses every value.
const widestInt64 = 9223372036854775000

var ranges = map[string]struct{ minimum, maximum int64 }{
	"int32": {math.MinInt32, math.MaxInt32},
	"int64": {-widestInt64, widestInt64},
}

// boundIntegers rewrites controller-gen's CRD so that each integer has the bounds of its Go
// type, where no marker sets others. The API server does not enforce "format: int32".
// Markers alone would not do, since none can be put on the fields of metav1.Condition.
func boundIntegers(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var crd any
	if err := yaml.Unmarshal(text, &crd); err != nil {
		return err
	}
	addBounds(crd)
	if text, err = yaml.Marshal(crd); err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte("---\n"), text...), 0o644)
}

func addBounds(node any) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			addBounds(item)
		}
	case map[string]any:
		for _, field := range node {
			addBounds(field)
		}
		format, _ := node["format"].(string)
		bounds, isInteger := ranges[format]
		if isInteger && node["minimum"] == nil {
			node["minimum"] = bounds.minimum
		}
		if isInteger && node["maximum"] == nil {
			node["maximum"] = bounds.maximum
		}
	}
}
