package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// expiring is a transport whose latest response, a protobuf watch, can be made to end with 410 Gone.
type expiring struct {
	next   http.RoundTripper
	latest atomic.Pointer[expiringBody]
}

type expiringBody struct {
	io.ReadCloser
	last atomic.Pointer[bytes.Reader]
}

func (e *expiring) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := e.next.RoundTrip(request)
	if err == nil {
		body := &expiringBody{ReadCloser: response.Body}
		e.latest.Store(body)
		response.Body = body
	}
	return response, err
}

func (e *expiring) expire() {
	status := metav1.Status{Status: metav1.StatusFailure, Reason: metav1.StatusReasonExpired, Code: http.StatusGone}
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Status"}, Raw: must(status.Marshal())}
	object := append([]byte("k8s\x00"), must(envelope.Marshal())...)
	event := must((&metav1.WatchEvent{Type: "ERROR", Object: runtime.RawExtension{Raw: object}}).Marshal())

	body := e.latest.Load()
	body.last.Store(bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)))
	check(body.Close())
}

func (b *expiringBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if last := b.last.Load(); last != nil && count == 0 {
		return last.Read(buffer)
	}
	return count, err
}
