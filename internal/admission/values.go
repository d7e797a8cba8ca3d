package admission

import "dblock.dev/dblock/api/v1alpha1"

// Value is what the controller can read in an annotation.
type Value struct {
	Annotation string
	// Pattern is a regular expression for the value, without the space round it.
	Pattern string
	// Int32: it must fit that too.
	Int32 bool
	// Must ends the sentence "the annotation must be".
	Must string
}

// Values returns one for each annotation whose value people write.
func Values() []Value {
	return []Value{
		{v1alpha1.AnnotationPriority, `^[+-]?0*[0-9]{1,10}$`, true, "a whole number from -2147483648 to 2147483647"},
		{v1alpha1.AnnotationWaitTimeout, `^[+]?0*[1-9][0-9]{0,9}$`, true, "a whole number from 1 to 2147483647"},
		{v1alpha1.AnnotationID, `^[^\x00]{1,253}$`, false, "text of 1 to 253 characters, with no NUL"},
		{v1alpha1.AnnotationOutcome, `(?i)^(succeeded|failed|timedout)$`, false, "Succeeded, Failed or TimedOut"},
		{v1alpha1.AnnotationIgnoreOtherGates, `(?i)^(true|false)$`, false, `"true" or "false"`},
		{v1alpha1.AnnotationHoldFor, `^[A-Za-z][-A-Za-z0-9.]*$`, false, "a kind of owner, such as Workflow or PipelineRun"},
	}
}
