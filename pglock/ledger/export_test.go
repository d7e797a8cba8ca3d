package ledger

// PlannerSettings are what a member's session runs under.
const PlannerSettings = plannerSettings
