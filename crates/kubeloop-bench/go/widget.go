package main

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var widgetVersion = schema.GroupVersion{Group: "bench.example.com", Version: "v1"}

// Widget is the custom resource of the same name on the Rust side.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Image    string            `json:"image"`
		Replicas int32             `json:"replicas"`
		Hosts    []string          `json:"hosts"`
		Settings map[string]string `json:"settings"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// DeepCopyObject makes a Widget a runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object {
	clone := *w
	w.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	clone.Spec.Hosts = slices.Clone(w.Spec.Hosts)
	clone.Spec.Settings = maps.Clone(w.Spec.Settings)
	clone.Status.Conditions = slices.Clone(w.Status.Conditions)
	return &clone
}
