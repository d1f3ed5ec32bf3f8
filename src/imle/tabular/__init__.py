"""Tables in and tables out, by scikit-learn's conventions."""
