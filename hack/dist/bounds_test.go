package main

import (
	"math"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

func TestEveryIntegerHasBoundsThatItsTypeHolds(t *testing.T) {
	for source, all := range map[string]objects{"config/crd": kustomized(t, "crd"), "the chart": rendered(t, chart)} {
		crd := typed[apiextensionsv1.CustomResourceDefinition](t, all, "CustomResourceDefinition/dblocks.dblock.dev")
		integers := 0
		eachSchema(*crd.Spec.Versions[0].Schema.OpenAPIV3Schema, "", func(path string, s apiextensionsv1.JSONSchemaProps) {
			if s.Type != "integer" {
				return
			}
			integers++
			limit := map[string]float64{"int32": math.Exp2(31), "int64": math.Exp2(63)}[s.Format]
			if s.Minimum == nil || s.Maximum == nil {
				t.Errorf("in %s, %s lacks a minimum or a maximum", source, path)
			} else if *s.Minimum < -limit || *s.Maximum >= limit {
				t.Errorf("in %s, %s is an %s from %.0f to %.0f", source, path, s.Format, *s.Minimum, *s.Maximum)
			}
		})
		if integers == 0 {
			t.Errorf("found no integer in %s", source)
		}
	}
}

func eachSchema(s apiextensionsv1.JSONSchemaProps, path string, visit func(string, apiextensionsv1.JSONSchemaProps)) {
	visit(path, s)
	for name, field := range s.Properties {
		eachSchema(field, path+"."+name, visit)
	}
	if s.Items != nil {
		eachSchema(*s.Items.Schema, path+"[]", visit)
	}
	if s.AdditionalProperties != nil {
		eachSchema(*s.AdditionalProperties.Schema, path+".*", visit)
	}
}
