import java.io.FileInputStream;
import java.util.Base64;

/** Prints each file's properties as one line of "key:value" pairs in Base64. */
class Properties {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            java.util.Properties read = new java.util.Properties();
            read.load(new FileInputStream(file));
            for (String key : read.stringPropertyNames()) {
                System.out.print(encoded(key) + ":" + encoded(read.getProperty(key)) + " ");
            }
            System.out.println();
        }
    }

    static String encoded(String text) throws Exception {
        return Base64.getEncoder().encodeToString(text.getBytes("UTF-8"));
    }
}
