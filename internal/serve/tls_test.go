package serve

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-scheduler/sluice/internal/transport"
)

func TestOperatorCertificateIsCheckedAsNodesWill(t *testing.T) {
	authority, authorityErr := transport.NewAuthority()
	certificate, certificateErr := transport.NewCertificate(authority, "manager.example")
	key, keyErr := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err := errors.Join(authorityErr, certificateErr, keyErr); err != nil {
		t.Fatal(err)
	}
	write := func(blocks ...*pem.Block) string {
		path, text := filepath.Join(t.TempDir(), "file.pem"), "\ufeff" // As Notepad saves it.
		for _, block := range blocks {
			text += strings.ReplaceAll(string(pem.EncodeToMemory(block)), "\n", "\r\n")
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	keyBlock := &pem.Block{Type: "PRIVATE KEY", Bytes: key}
	s := &Server{config: Config{Network: Network{
		CertFile: write(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw}), KeyFile: write(keyBlock),
		CAFile: write(keyBlock, &pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw}),
	}}}
	if _, err := s.operatorCertificate("manager.example"); err != nil || !strings.Contains(s.CA, "CERTIFICATE") || strings.Contains(s.CA, "KEY") {
		t.Errorf("got %v, and users would be sent %q", err, s.CA)
	}
	if _, err := s.operatorCertificate("other.example"); err == nil || !strings.Contains(err.Error(), "other.example") {
		t.Errorf("for the wrong name: %v", err)
	}
	s.config.Network.CAFile = ""
	if _, err := s.operatorCertificate("manager.example"); err == nil || !strings.Contains(err.Error(), "unknown authority") {
		t.Errorf("without the CA: %v", err)
	}
}
